"""Works out which models the Deployment serves, and writes `spec.models` for them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import typer

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.cli.import_.convert import convert
from triton_operator.cli.import_.server_flags import ServerFlags
from triton_operator.cli.import_.workload import Loaded, Workload
from triton_operator.cli.lint.repository import DiskRepository, read_folder
from triton_operator.documents.diagnostics import DocumentError, has_errors, printable

UNKNOWN_MODEL = "REPLACE_ME"
UNKNOWN_REPOSITORY = "pvc://replace-me"


def read_repository(path: Path, config_name: str | None = None, served_at: Sequence[str] = ()) -> DiskRepository:
    try:
        repository = read_folder(path, config_name=config_name, served_at=served_at)
    except DocumentError as error:
        return DiskRepository(diagnostics=[error.diagnostic])
    if repository is None:
        raise typer.BadParameter(
            f"{printable(str(path))} contains no model. Give a folder of model folders, each with a "
            "config.pbtxt or a version folder."
        )
    return repository


def wanted_models(workload: Workload, read: ServerFlags, loaded: Loaded | None) -> list[str] | None:
    """Those that the servers have loaded or would load at a start. None stands for the whole repository."""
    named = [name for name in read.load_models if name != "*"] if read.mode == "explicit" else []
    if read.mode == "explicit":
        fix = "To change the models, change the manifest"
        workload.warn(workload.at_container, f"clients can no longer load and unload models. {fix}.")
    if loaded:
        return sorted({*loaded, *named})
    return named if named and not read.loads_all else None


def from_names(
    workload: Workload, read: ServerFlags, wanted: Sequence[str] | None, uris: Sequence[str | None], *, is_whole: bool
) -> Json:
    """Without a local copy, each model keeps the config in its folder. `is_whole` says that no callee is missing."""
    at = workload.at_container
    if not wanted:
        fix = "Give a local copy of the repository, or name each model with --model"
        workload.error(at, f"its flags name no model, so the manifest has {UNKNOWN_MODEL}. {fix}.")
    elif not is_whole:
        cause = "the models are those of --load-model, without the members of an ensemble or a model that code loads"
        workload.warn(at, f"{cause}. If there are any, give a local copy of the repository, or use --model.")
    if read.config_name:
        cause = f"--model-config-name gives some models their configs/{read.config_name}.pbtxt"
        workload.error(at, f"{cause}. Give a local copy of the repository, so that those go into the manifest.")
    if len(uris) > 1:
        cause = f"Triton does not say which of {', '.join(map(str, uris))} has a model, so every uri is in the first"
        workload.error(at, f"{cause}. Correct them, or give a local copy of each repository, in this order.")
    return {name: _with_source(uris[0], name) for name in wanted or [UNKNOWN_MODEL]}


def from_copies(
    workload: Workload,
    read: ServerFlags,
    wanted: Sequence[str] | None,
    uris: Sequence[str | None],
    paths: Sequence[Path],
    loaded: Loaded,
    gpus: int | None,
) -> Json:
    """There is a local copy for each repository, in the order of the flags."""
    if len(paths) != len(uris):
        listed = ", ".join(read.repositories) if len(uris) > 1 else "one repository"
        raise typer.BadParameter(f"the models come from {printable(listed)}. Give one folder for each, in that order.")
    folders = [[each] for each in read.repositories] if len(paths) > 1 else [read.repositories]
    copies = [
        read_repository(path, read.config_name, [each for each in served_at if each.startswith("/")])
        for path, served_at in zip(paths, folders, strict=True)
    ]
    if wanted is None and not read.loads_all:
        cause = "its flags load no model, so the manifest has all of the local copy"
        workload.warn(workload.at_container, f"{cause}. To choose, name each model with --model.")
    everything = DiskRepository(is_complete=all(copy.is_complete for copy in copies))
    uri_of: dict[str, str | None] = {}
    for uri, copy in zip(uris, copies, strict=True):
        for name in uri_of.keys() & copy.models.keys():
            fix = "Remove one, or give it an InferenceModel of its own"
            workload.error((), f"two repositories have a model {name}, and the manifest has only the last. {fix}.")
        uri_of |= dict.fromkeys(copy.models, uri)
        everything.models |= copy.models
        everything.unreadable |= copy.unreadable
        everything.diagnostics += copy.diagnostics

    _compare_versions(workload, everything, loaded)
    only = None if wanted is None else [name for name in wanted if name in uri_of or name in everything.unreadable]
    models: Json = {}
    for uri in dict.fromkeys(uris):
        manifests, diagnostics = convert(everything, "image", uri, gpus, "models", only=only)
        workload.diagnostics += diagnostics
        converted = manifests[0]["spec"]["models"] if manifests else {}
        models |= {name: model for name, model in converted.items() if uri_of[name] == uri}
    for name in wanted or ():
        if name not in (only or ()):
            report = workload.warn if len(uris) == 1 and uris[0] else workload.error
            report((), f"the local copy lacks {name}, so it keeps the config in its source, unchecked. Check its uri.")
            models[name] = _with_source(uris[0], name)
    if wanted and (left_out := sorted(uri_of.keys() - models.keys())) and models:
        fix = "To serve them too, name every model with --model"
        workload.warn((), f"the local copy also has {', '.join(left_out)}, which the Deployment does not load. {fix}.")
    return models or {name: _with_source(uri_of.get(name), name) for name in only or uri_of or [UNKNOWN_MODEL]}


def _compare_versions(workload: Workload, copy: DiskRepository, loaded: Loaded) -> None:
    """A server that does not poll goes on serving what it found at its start."""
    for name in sorted(loaded.keys() & copy.models.keys()):
        model = copy.models[name].model
        selected = modelconfig.select_versions(model.config, modelconfig.versions_in(model.files or {}))
        if model.files and any(path[0].isdecimal() for path in model.files) and set(map(str, selected)) != loaded[name]:
            now, then = ", ".join(sorted(loaded[name])), ", ".join(map(str, selected))
            cause = f"the servers have version {now} of {name}, but by the local copy the new pods would serve {then}"
            workload.warn((), f"{cause}. To keep a version, set the model's version.")


def _with_source(uri: str | None, name: str) -> Json:
    return {"source": {"uri": f"{uri or UNKNOWN_REPOSITORY}/{name}"}}


def report_unknown_sources(workload: Workload, models: Json) -> None:
    lost = [name for name, model in models.items() if model.get("source") == _with_source(None, name)["source"]]
    if lost and not has_errors(workload.diagnostics):
        workload.error((), f"nothing shows where {', '.join(lost)} is. Pass --uri, or correct the manifest's uri.")


def add_secrets(models: Json, secrets: Mapping[str, str]) -> None:
    """Gives every source and file the Secret for its URI's scheme."""
    for reference in _references(models):
        if secret := secrets.get(reference["uri"].partition("://")[0]):
            reference["secretRef"] = {"name": secret}


def _references(models: Json) -> Iterator[Json]:
    for model in models.values():
        yield from (each for each in (model.get("source", {}), *model.get("files", {}).values()) if "uri" in each)
