"""From a repository on disk to InferenceModel manifests."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from triton_operator import modelconfig
from triton_operator.api import names, uris
from triton_operator.api.base import Json
from triton_operator.api.models import MAX_INLINE_BYTES, MAX_MODELS, MODEL_NAME, UriText
from triton_operator.api.resource import MODEL_NAME_RULE
from triton_operator.cli import files, grouping
from triton_operator.cli.repository import CONFIG, Entry, Repository
from triton_operator.documents.diagnostics import Diagnostic, DocumentError
from triton_operator.modelconfig import Severity

_MAX_INLINE_FILES = 256
_LITTER = re.compile(r"(^|/)(__pycache__|\.ipynb_checkpoints|\.git|\.DS_Store|\.keep|\.gitkeep)(/|$)")
# With --uri, the files that count are in the store; a checkout often has only the configs.
_ABSENT_FILES = ("model-file", "no-version", "version-missing", "label-file")
_USE_A_URI = "Copy the repository to a bucket or a volume, and pass --uri."


@dataclass(frozen=True)
class Options:
    image: str
    uri: str | None = None
    together: str | None = None  # the name for one resource that holds every model
    gpus: int | None = None


def convert(repository: Repository, options: Options) -> tuple[list[Json], list[Diagnostic]]:
    """A resource with faulty configs is still made, to be mended in YAML; one that lacks files is not."""
    notes = [*repository.notes, *_uri_notes(options.uri)]
    groups = grouping.groups({name: entry.model for name, entry in repository.entries.items()})
    if options.together is not None and groups:
        groups = [[name for group in groups for name in group]]
    manifests: dict[str, Json] = {}
    for group in groups:
        entries = {name: repository.entries[name] for name in group}
        gpus = _gpus(entries) if options.gpus is None else options.gpus
        notes += _relevant(repository.check(group, gpus), options)
        try:
            models = _models(entries, options.uri)
        except DocumentError as error:
            notes.append(error.diagnostic)
            continue
        name = grouping.resource_name(options.together or group[0], manifests)
        resources = {"resources": {"limits": {"nvidia.com/gpu": gpus}}} if gpus else {}
        manifests[name] = {
            "apiVersion": names.API_VERSION,
            "kind": names.KIND,
            "metadata": {"name": name},
            "spec": {"server": {"image": options.image, **resources}, "models": models},
        }
    return list(manifests.values()), notes


def _uri_notes(uri: str | None) -> list[Diagnostic]:
    try:
        TypeAdapter(UriText | None).validate_python(uri)
    except ValidationError:
        message = f"the cluster will refuse these manifests. Write {uris.FORMS}."
        return [Diagnostic.warning("--uri", None, "uri", message)]
    if uri and uris.parse(uri).is_url:
        message = "a URL names one file, not a folder. Make each model's uri name an archive of it."
        return [Diagnostic.warning("--uri", None, "uri", message)]
    return []


def _relevant(notes: list[Diagnostic], options: Options) -> Iterator[Diagnostic]:
    for note in notes:
        if note.rule == "no-version" and note.severity is Severity.WARNING:
            continue  # an ensemble's, which the agent creates
        yield replace(note, severity=Severity.WARNING) if options.uri and note.rule in _ABSENT_FILES else note


def _gpus(entries: dict[str, Entry]) -> int:
    listed: set[int] = set()
    insists = False
    for entry in entries.values():
        config = entry.model.config
        insists |= config.backend == "tensorrt" or config.platform == "tensorrt_plan"
        insists |= any(path.endswith("/model.plan") for path in entry.model.files or ())
        for group in config.instance_group:
            insists |= group.kind == group.KIND_GPU
            listed.update(group.gpus)
    return max(len(listed), int(insists))


def _models(entries: dict[str, Entry], uri: str | None) -> Json:
    first = next(iter(entries.values()))
    if len(entries) > MAX_MODELS:
        raise _refusal(
            first, f"{len(entries)} models would share a resource, which holds {MAX_MODELS}. Import fewer together."
        )
    models, room = {}, MAX_INLINE_BYTES
    for name, entry in entries.items():
        if not re.fullmatch(MODEL_NAME, name):
            raise _refusal(entry, f"{MODEL_NAME_RULE}. Rename the folder.")
        if uri:
            models[name] = {"source": {"uri": f"{uri.rstrip('/')}/{name}"}, **_config(entry, has_source=True)}
            continue
        texts = _inline(entry, room)
        room -= sum(len(text.encode()) for text in texts.values())
        inline = {"files": {path: {"inline": text} for path, text in texts.items()}} if texts else {}
        models[name] = _config(entry, has_source=False) | inline
    return models


def _config(entry: Entry, *, has_source: bool) -> Json:
    config = entry.model.config
    if entry.document is None:
        return {}
    if any(modelconfig.beyond_limits(config)):
        return {"configPbtxt": modelconfig.to_text(config)}
    typed = modelconfig.to_dict(config)
    if ("max_batch_size",) in entry.document.lines:
        # A written 0 is kept, for the reader and for the API server's rules.
        typed["max_batch_size"] = config.max_batch_size
        typed = {field.name: typed[field.name] for field in config.DESCRIPTOR.fields if field.name in typed}
    # Starting from nothing makes the manifest the whole truth: a field deleted from it stays deleted.
    return {"configPbtxt": "", "config": typed} if has_source else {"config": typed}


def _inline(entry: Entry, room: int) -> dict[str, str]:
    listing = entry.model.files
    sizes = {
        path: size
        for path, size in (listing or {}).items()
        if path != CONFIG and not path.endswith("/") and not _LITTER.search(path)
    }
    if listing is None or len(sizes) > _MAX_INLINE_FILES or sum(sizes.values()) > room:
        raise _refusal(
            entry,
            f"its files are too large to go inline, where a resource holds {MAX_INLINE_BYTES >> 10} KiB "
            f"and a model {_MAX_INLINE_FILES} files. {_USE_A_URI}",
        )
    texts = {path: _text(entry, path) for path in sizes}
    versions = modelconfig.versions_in(listing)
    agent_makes_folder = entry.model.config.HasField("ensemble_scheduling") and versions == [1]
    empty = [] if agent_makes_folder else sorted(set(versions) - set(modelconfig.versions_in(texts)))
    return texts | {f"{version}/.keep": "" for version in empty}


def _text(entry: Entry, path: str) -> str:
    data = files.read(entry.folder / path)
    text = data.decode("utf-8", "replace")
    if "\0" in text or text.encode() != data or not path.isprintable():
        raise _refusal(entry, f"{path} is not UTF-8 text, so it cannot go inline. {_USE_A_URI}")
    return text


def _refusal(entry: Entry, why: str) -> DocumentError:
    return DocumentError(Diagnostic.error(entry.folder, None, "import", f"not imported: {why}"))
