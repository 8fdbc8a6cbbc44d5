"""Converts a model repository on the local disk to InferenceModel manifests."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from triton_operator import modelconfig
from triton_operator.api import names, uris
from triton_operator.api.base import Json
from triton_operator.api.models import MAX_INLINE_BYTES, MAX_MODELS, MODEL_NAME, UriText
from triton_operator.api.resource import MODEL_NAME_RULE
from triton_operator.cli.lint.callees import callees_of, seen_by_operator
from triton_operator.cli.lint.disk_model import DiskModel
from triton_operator.cli.lint.links import UNUSABLE_ON_PVC
from triton_operator.cli.lint.repository import DiskRepository
from triton_operator.documents.diagnostics import Diagnostic, DocumentError
from triton_operator.modelconfig import Severity
from triton_operator.modelconfig.rules.contents import CONFIG, ENGINE_ARGUMENTS
from triton_operator.modelconfig.rules.instances import LLM_BACKENDS
from triton_operator.modelconfig.rules.view import suggest_name
from triton_operator.protocol.engines import imported_by
from triton_operator.revisions.calls import without_callers

_MAX_FILES = 256
_FOLDER_MARKER = re.compile(r"(^|/)\.(git)?keep$")
_MISSING_FILE_RULES = ("model-file", "no-version", "version-missing", "label-file", "pointer", "empty-file")
_PARALLEL_SIZE = re.compile(r'"(?:tensor|pipeline|data)_parallel_size"\s*:\s*([0-9]{1,3})\b')
_USE_A_URI = "Copy the repository to a bucket or a PVC, and pass --uri."


def convert(
    repository: DiskRepository,
    image: str,
    uri: str | None,
    gpus: int | None,
    single_name: str | None,
    *,
    only: Collection[str] | None = None,
) -> tuple[list[Json], list[Diagnostic]]:
    """With `single_name`, all models go into one resource of that name.

    With `only`, which is like Triton's --load-model, just those models and the ones that they call are converted.
    A resource with config errors is still returned, to be fixed in YAML. One that would lack files is left out.
    """
    if only is not None and "*" not in only:
        repository = _restricted(repository, only)
    diagnostics = [*repository.diagnostics, *_check_uri(uri)]
    calls = {name: callees_of(name, on_disk, repository.models) for name, on_disk in repository.models.items()}
    groups = _group_by_calls(calls)
    if single_name is not None and groups:
        groups = [[name for group in groups for name in group]]
    manifests: dict[str, Json] = {}
    for group in groups:
        models = {name: repository.models[name] for name in group}
        gpu_count = _required_gpus(models) if gpus is None else gpus
        diagnostics += _relevant(repository.check(group, gpu_count), uri)
        try:
            specs = _model_specs(models, _declared_calls(models, calls), uri)
        except DocumentError as error:
            diagnostics.append(error.diagnostic)
            continue
        name = _resource_name(single_name or group[0], manifests)
        resources = {"resources": {"limits": {"nvidia.com/gpu": gpu_count}}} if gpu_count else {}
        manifests[name] = {
            "apiVersion": names.API_VERSION,
            "kind": names.KIND,
            "metadata": {"name": name},
            "spec": {"server": {"image": image, **resources}, "models": specs},
        }
    return list(manifests.values()), diagnostics


def _restricted(repository: DiskRepository, wanted: Collection[str]) -> DiskRepository:
    known = [*repository.models, *repository.unreadable]
    needed, pending = set[str](), list(wanted)
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += callees_of(name, repository.models[name], known) if name in repository.models else ()
    unreadable = {name: each for name, each in repository.unreadable.items() if name in needed}
    absent = [
        Diagnostic.error(name, None, "import", f"this model is not in the repository. {suggest_name(name, known)}")
        for name in sorted(needed.difference(known))
    ]
    models = {name: on_disk for name, on_disk in repository.models.items() if name in needed}
    return replace(repository, models=models, unreadable=unreadable, diagnostics=[*unreadable.values(), *absent])


def _check_uri(uri: str | None) -> Iterator[Diagnostic]:
    try:
        TypeAdapter(UriText | None).validate_python(uri)
    except ValidationError:
        message = f"this is not a source URI, so the cluster will refuse these manifests. Write {uris.FORMS}."
        yield Diagnostic.warning("--uri", None, "uri", message)
        return
    if uri and uris.parse(uri).is_url:
        message = "a URL names one file, not a folder. Change each model's uri to that of an archive of the model."
        yield Diagnostic.warning("--uri", None, "uri", message)
    elif uri and uris.parse(uri).is_oci and not uris.parse(f"{uri.rstrip('/')}/model").path:
        message = "it has no tag, so it names no artifact. Write the URI that `tritonctl push` prints for this folder."
        yield Diagnostic.warning("--uri", None, "uri", message)


def _group_by_calls(calls: Mapping[str, set[str]]) -> list[list[str]]:
    """Groups the models that call each other, directly or not. In each group, the one that nothing calls is first."""
    group_of = {name: {name} for name in calls}
    for caller, callees in calls.items():
        joined = group_of[caller].union(*(group_of[callee] for callee in callees))
        group_of |= dict.fromkeys(joined, joined)
    called = set().union(*calls.values())
    ordered = {tuple(sorted(group, key=lambda name: (name in called, name))) for group in group_of.values()}
    return sorted(map(list, ordered))


def _declared_calls(models: Mapping[str, DiskModel], calls: Mapping[str, set[str]]) -> dict[str, list[str]]:
    """The calls that the operator would not find. One that would reverse the order of the others is left out."""
    seen = {name: calls[name] & seen_by_operator(on_disk, models) for name, on_disk in models.items()}
    return {name: sorted(without_callers(name, calls[name] - seen[name], seen)) for name in models}


def _resource_name(wanted: str, taken: Collection[str]) -> str:
    """Returns the closest free name that is valid for a Service."""
    ascii_only = unicodedata.normalize("NFKD", wanted).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^a-z0-9]+", "-", ascii_only.lower()).strip("-")
    if not stem[:1].isalpha():
        stem = f"model-{stem}"
    name, number = stem[:63].rstrip("-"), 1
    while name in taken:
        number += 1
        name = f"{stem[: 62 - len(str(number))].rstrip('-')}-{number}"
    return name


def _relevant(diagnostics: list[Diagnostic], uri: str | None) -> Iterator[Diagnostic]:
    """With --uri, a missing file is only a warning: pods use the store, and a checkout often has only the configs."""
    for each in diagnostics:
        if each.rule == "no-version" and each.severity is Severity.WARNING:
            continue  # The agent creates an ensemble's version folder.
        if uri and each.rule in _MISSING_FILE_RULES:
            yield replace(each, severity=Severity.WARNING)
        elif uri and uri.startswith("pvc://") and each.rule in UNUSABLE_ON_PVC:
            yield replace(each, severity=Severity.ERROR)
        else:
            yield each


def _required_gpus(models: dict[str, DiskModel]) -> int:
    listed: set[int] = set()
    needs_gpu, engine_gpus = False, 0
    for on_disk in models.values():
        config = on_disk.model.config
        needs_gpu |= config.backend == "tensorrt" or config.platform == "tensorrt_plan"
        needs_gpu |= any(path.endswith("/model.plan") for path in on_disk.model.files or ())
        needs_gpu |= config.backend in LLM_BACKENDS or bool(imported_by(on_disk.model.code or ""))
        for version in on_disk.versions if config.backend == "vllm" else ():
            sizes = _PARALLEL_SIZE.findall(on_disk.model.folder.texts.get(f"{version}/{ENGINE_ARGUMENTS}", ""))
            engine_gpus = max(engine_gpus, math.prod(map(int, sizes)))
        for group in config.instance_group:
            needs_gpu |= group.kind == group.KIND_GPU
            listed.update(group.gpus)
    return max(len(listed), int(needs_gpu), engine_gpus)


def _model_specs(models: dict[str, DiskModel], calls: Mapping[str, list[str]], uri: str | None) -> Json:
    if len(models) > MAX_MODELS:
        cause = f"{len(models)} models would share one InferenceModel, and the limit is {MAX_MODELS}."
        raise _not_imported(next(iter(models.values())), f"{cause} Import fewer together.")
    specs, bytes_left = {}, MAX_INLINE_BYTES
    for name, on_disk in models.items():
        if not re.fullmatch(MODEL_NAME, name):
            raise _not_imported(on_disk, f"{MODEL_NAME_RULE}. Rename the folder.")
        texts = on_disk.rewritten if uri else _inline_files(on_disk, bytes_left)
        bytes_left -= sum(len(text.encode()) for text in texts.values())
        by_uri = _uris(name, on_disk, uri) if uri else {}
        source = {"source": by_uri.pop("")} if uri else {}
        entries = by_uri | {path: {"inline": text} for path, text in texts.items()}
        if len(entries) > _MAX_FILES or bytes_left < 0:
            raise _not_imported(on_disk, "too many of its files are elsewhere. Move them into its folder.")
        lists = {key: value for key, value in (("files", entries), ("calls", calls[name])) if value}
        specs[name] = source | _config_fields(on_disk, has_source=bool(uri)) | lists
    return specs


def _uris(name: str, on_disk: DiskModel, uri: str) -> dict[str, Json]:
    """By path, with the source at the empty one. An upload may have skipped a link, so that is named by its target."""
    links = {path: target for path, target in on_disk.links.items() if "/." not in f"/{target}" and path != CONFIG}
    keeps_links = uri.startswith("pvc://") or len(links) + len(on_disk.added) + len(on_disk.rewritten) > _MAX_FILES
    origins = {"": name, **({} if keeps_links else links), **on_disk.added}
    return {path: {"uri": f"{uri.rstrip('/')}/{origin}"} for path, origin in sorted(origins.items())}


def _config_fields(on_disk: DiskModel, *, has_source: bool) -> Json:
    config = on_disk.model.config
    if on_disk.document is None:
        return {}
    if any(modelconfig.beyond_limits(config)):
        return {"configPbtxt": modelconfig.to_text(config)}
    typed = modelconfig.to_dict(config)
    if ("max_batch_size",) in on_disk.document.lines:
        # A written 0 is kept, for the reader and for the API server's rules.
        typed["max_batch_size"] = config.max_batch_size
        typed = {field.name: typed[field.name] for field in config.DESCRIPTOR.fields if field.name in typed}
    # The empty configPbtxt replaces the source's config, so a field that is deleted from the manifest stays deleted.
    return {"configPbtxt": "", "config": typed} if has_source else {"config": typed}


def _inline_files(on_disk: DiskModel, bytes_left: int) -> dict[str, str]:
    tree = on_disk.model.files
    sizes = {
        path: size
        for path, size in (tree or {}).items()
        if path != CONFIG and not path.endswith("/") and not _FOLDER_MARKER.search(path)
    }
    if tree is None or len(sizes) > _MAX_FILES or sum(sizes.values()) > bytes_left:
        limits = f"{MAX_INLINE_BYTES >> 10} KiB for each InferenceModel and {_MAX_FILES} files for each model"
        raise _not_imported(on_disk, f"its files do not fit in a manifest, where the limits are {limits}. {_USE_A_URI}")
    texts = {path: _read_text(on_disk, path) for path in sizes}
    versions = modelconfig.versions_in(tree)
    agent_creates_folder = on_disk.model.config.HasField("ensemble_scheduling") and versions == [1]
    empty = [] if agent_creates_folder else sorted(set(versions) - set(modelconfig.versions_in(texts)))
    return texts | {f"{version}/.keep": "" for version in empty}


def _read_text(on_disk: DiskModel, path: str) -> str:
    data = on_disk.read(path)
    text = data.decode("utf-8", "replace")
    if "\0" in text or text.encode() != data or not path.isprintable():
        raise _not_imported(on_disk, f"{path} is not UTF-8 text, so it cannot go in a manifest. {_USE_A_URI}")
    return text


def _not_imported(on_disk: DiskModel, cause: str) -> DocumentError:
    return DocumentError(on_disk.folder, None, "import", f"not imported: {cause}")
