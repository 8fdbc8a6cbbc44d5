"""Reads the InferenceModels that `diff` compares from the user's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli import files, output
from triton_operator.cli.lint.manifests import find_resources, lint_manifests
from triton_operator.cli.options import DNS_LABEL
from triton_operator.cli.output import CommandError
from triton_operator.documents import yaml_reader
from triton_operator.documents.diagnostics import DocumentError, has_errors, in_file_order


@dataclass(frozen=True)
class Manifest:
    """An InferenceModel as it is written. To an apply, a field that is left out differs from one with its default."""

    name: str
    namespace: str  # empty if neither the file nor --namespace gives one
    body: Json


def read(paths: Sequence[Path], namespace: str | None, *, is_baseline: bool = False) -> list[Manifest]:
    """A baseline may be empty, and may have the mistakes that the other file fixes, as long as it can be read."""
    manifests: dict[tuple[str, str], Manifest] = {}
    for path in paths:
        for body in _read_file(path, is_baseline=is_baseline):
            name, written = body["metadata"]["name"], str(body["metadata"].get("namespace") or "")
            if written and not DNS_LABEL.fullmatch(written):
                raise CommandError(
                    f"{name}: {written!a} is not a valid namespace. Use lower-case letters, digits and '-'."
                )
            if namespace and written not in ("", namespace):
                cause = f"{files.label(path)} puts {name} in namespace {written}, but --namespace is {namespace}"
                raise CommandError(f"{cause}. Leave out one of the two.")
            manifest = Manifest(name, written or namespace or "", body)
            if manifests.setdefault((manifest.namespace, name), manifest) is not manifest:
                raise CommandError(f"{files.label(path)} has a second {names.KIND} {name}. Remove or rename it.")
    if not (manifests or is_baseline):
        labels = ", ".join(map(files.label, paths))
        raise CommandError(f"{labels} has no {names.KIND}, so there is nothing to compare. Check the path.")
    return list(manifests.values())


def _read_file(path: Path, *, is_baseline: bool) -> list[Json]:
    label = files.label(path)
    try:
        data = files.read(path)
        resources, diagnostics = lint_manifests(label, data)
        documents = yaml_reader.documents(label, modelconfig.decode(data).removesuffix("\x1a"))
        found = [body for document in documents for _, body in find_resources(document.data)]
    except DocumentError as error:
        resources, diagnostics, found = [], [error.diagnostic], [{}]
    bodies = [body for body in found if body.get("kind") != names.PROFILE_KIND]
    if is_baseline and len(resources) == len(bodies) and all(each.metadata.name for each in resources):
        return bodies
    output.print_diagnostics(in_file_order(diagnostics), err=True)
    if has_errors(diagnostics):
        raise CommandError(f"{label} is not valid, so nothing was compared. Fix the errors above.")
    return bodies
