"""`tritonctl infer --save-check`: sends a request as the operator would, and prints or writes the check."""

import math
from dataclasses import dataclass
from pathlib import Path

import typer

from triton_operator.api import checks as api
from triton_operator.api.base import Json, readable_size
from triton_operator.cli import output
from triton_operator.cli.infer.record import Recording, RecordOptions
from triton_operator.cli.infer.request import Request
from triton_operator.cli.manifest_file import ManifestFile
from triton_operator.cli.output import CommandError
from triton_operator.documents import yaml_editor, yaml_writer
from triton_operator.documents.diagnostics import DocumentError
from triton_operator.revisions.comparison import DEFAULT_THRESHOLD, Comparison
from triton_operator.triton import checks
from triton_operator.triton.client import DeadlineError, TooLargeError, TritonClient
from triton_operator.triton.sequences import Sequencing


@dataclass(frozen=True)
class SaveOptions:
    """The flags that go with --save-check."""

    record: RecordOptions
    manifest: Path | None
    model_folder: Path


def record_options(
    name: str, outputs: list[str], metric: str | None, k: int | None, threshold: float | None, tolerance: float | None
) -> RecordOptions:
    """--top-k implies its metric."""
    if k and metric == "cosine":
        raise typer.BadParameter("it goes with --metric topK, not with cosine", param_hint="--top-k")
    if threshold is not None and not ((metric or k) and 0 < threshold <= 1):
        raise typer.BadParameter("give a number above 0 and up to 1, with a --metric", param_hint="--threshold")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise typer.BadParameter("give a number of 0 or more", param_hint="--tolerance")
    if len(name) > api.MAX_NAME_LENGTH or not name.isprintable():
        raise typer.BadParameter(f"give up to {api.MAX_NAME_LENGTH} printable characters", param_hint="--check-name")
    if metric == "cosine":
        how = Comparison("cosine", threshold or DEFAULT_THRESHOLD["cosine"])
    else:
        how = Comparison("topK", threshold, k or 1) if metric or k else Comparison()
    return RecordOptions(name, outputs, how, tolerance)


async def record(
    triton: TritonClient, model: str, version: int, sequencing: Sequencing, request: Request, options: RecordOptions
) -> Recording:
    """The second answer shows which outputs can be expected to stay the same."""
    recording, answers = Recording(request, sequencing, options), []
    for _ in range(2):
        message = checks.request_for(model, version, sequencing, recording.check, recording.files)
        try:
            answers.append(await triton.infer(message, api.CHECK_TIMEOUT, api.MAX_ANSWER_BYTES))
        except DeadlineError:
            raise CommandError(f"{model} took over a check's {api.CHECK_TIMEOUT:g} s. Use a smaller request.") from None
        except TooLargeError:
            limit = readable_size(api.MAX_ANSWER_BYTES)
            raise CommandError(f"the answer is over a check's limit of {limit}. Use a smaller request.") from None
    recording.expect(*answers)
    return recording


def save(recording: Recording, resource: str, model: str, options: SaveOptions, *, as_json: bool) -> None:
    check = recording.check.dump()
    try:
        manifest = options.manifest and ManifestFile(options.manifest, resource)
        verb = manifest and _put(manifest, model, check)
        for path, data in recording.files.items():
            (options.model_folder / path).parent.mkdir(parents=True, exist_ok=True)
            (options.model_folder / path).write_bytes(data)
        if manifest:
            manifest.save()
    except DocumentError as error:
        raise CommandError(f"{error.diagnostic.position}: {error.diagnostic.message}") from None
    except OSError as error:
        raise CommandError(f"{error.filename} cannot be written: {error.strerror}. Check its permissions.") from None
    for note in recording.notes:
        output.warning(note)
    if as_json:
        output.print_json(check)
    elif not manifest:
        typer.echo(yaml_writer.dump([[check]], compact=True).removeprefix("---\n"), nl=False)
    if manifest:
        output.info(f'{verb} the check "{check["name"]}" of {model} in {manifest.path}.', err=True)
    else:
        output.info(f"Put it under spec.models.{model}.checks, or let --write MANIFEST do that.", err=True)
    if recording.files:
        written = ", ".join(str(options.model_folder / path) for path in recording.files)
        output.info(
            f"Wrote {written}.\nBefore you apply the check, upload that into checks/ in {model}'s source, or name it"
            f" under files. Then `tritonctl rollout refresh {resource}` brings it to the pods, and runs the check.",
            err=True,
        )


def _put(manifest: ManifestFile, model: str, check: Json) -> str:
    """It replaces a check of the same name. Returns what it did."""
    document, path, body = manifest.find(model)
    spec = body["spec"]["models"][model]
    old = (spec.get("checks") or []) if isinstance(spec, dict) else None
    if not (isinstance(old, list) and all(isinstance(each, dict) for each in old)):
        raise CommandError(f"{model} is not a valid model in {manifest.path}. Run `tritonctl lint` on the file.")
    index = next((index for index, each in enumerate(old) if each.get("name") == check["name"]), len(old))
    if index >= api.MAX_CHECKS:
        raise CommandError(f"{model} has {len(old)} checks, which is the limit. Replace one, with --check-name.")
    try:
        at = (*path, "spec", "models", model, "checks", index)
        manifest.text = yaml_editor.with_item(manifest.text, document, at, check)
    except yaml_editor.EditError as error:
        fix = "Leave out --write, and paste the check in."
        raise CommandError(f"{model} cannot be edited in {manifest.path}: {error}. {fix}") from None
    return "Replaced" if index < len(old) else "Added"
