"""Model folders and repositories on disk, read as Triton would read them."""

import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.cli import files
from triton_operator.documents.diagnostics import MAX_FILE_SIZE, Diagnostic, DocumentError
from triton_operator.modelconfig import ConfigError, Context, Document, Model, ModelConfig

CONFIG = "config.pbtxt"
_MODEL_FILE = re.compile(r"config\.pbtxt|model\.(onnx|plan|pt|py|xml|graphdef|savedmodel)")


@dataclass(frozen=True)
class Entry:
    """One model, with where it was found."""

    model: Model
    folder: Path
    config_path: Path | None = None
    document: Document | None = None


@dataclass
class Repository:
    whole: bool = False  # false for a single model, whose ensemble members may be anywhere
    entries: dict[str, Entry] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)

    def check(self, names: list[str] | None = None, gpus: int | None = None) -> list[Diagnostic]:
        """The findings on all models, or on some that are served together."""
        entries = self.entries if names is None else {name: self.entries[name] for name in names}
        # An ensemble should not also be told that its unreadable member is missing.
        models = {name: Model(ModelConfig()) for name in self.unreadable}
        models |= {name: entry.model for name, entry in entries.items()}
        notes = [note for name, entry in entries.items() for note in _repeated_keys(name, entry)]
        for finding in modelconfig.check(models, Context(gpus=gpus, complete=self.whole)):
            if entry := entries.get(finding.model):
                path, line = entry.folder, None
                if entry.document and entry.config_path and (finding.field or entry.model.files is None):
                    path, line = entry.config_path, entry.document.line(finding.field) or 1
                message = f"{finding.model}: {finding.message}"
                notes.append(Diagnostic(files.label(path), line, finding.severity, finding.rule, message))
        return notes


def read_text(path: Path, data: bytes) -> Repository:
    """A config by itself. Nothing is known of its folder, so it may have any name."""
    try:
        document = _document(path, data)
    except DocumentError as error:
        return Repository(notes=[error.diagnostic])
    name = document.config.name or "model"
    return Repository(entries={name: Entry(Model(document.config), path, path, document)})


def read_folder(path: Path) -> Repository | None:
    """A model folder, or a repository of them. None if it is neither."""
    if is_model(path):
        repository, folders = Repository(), [path]
    else:
        repository, folders = Repository(whole=True), _subfolders(path)
    for folder in folders:
        name = folder.name if folder.name not in ("", "..") else folder.resolve().name
        try:
            if repository.whole and (name.startswith(".") or not _holds_model(folder, depth=3)):
                repository.notes.append(_stray(folder))
            else:
                repository.entries[name] = _entry(folder)
        except DocumentError as error:
            # A volume's lost+found is closed to all but root.
            repository.notes.append(_stray(folder) if name == "lost+found" else error.diagnostic)
            repository.unreadable += [name] if name != "lost+found" else []
    return repository if repository.entries or repository.unreadable else None


def is_model(folder: Path) -> bool:
    return any(map(_MODEL_FILE.fullmatch, files.entries(folder))) or has_versions(folder)


def has_versions(folder: Path) -> bool:
    """A numbered folder is a version, unless it is itself a model with a number for a name."""
    return any(CONFIG not in files.entries(version) or not _numbered(version) for version in _numbered(folder))


def _numbered(folder: Path) -> list[Path]:
    return [child for child in _subfolders(folder) if child.name.isdecimal()]


def _subfolders(folder: Path) -> list[Path]:
    return [folder / name for name, status in files.entries(folder).items() if stat.S_ISDIR(status.st_mode)]


def _holds_model(folder: Path, depth: int) -> bool:
    inside = (child for child in _subfolders(folder) if not child.name.startswith("."))
    return is_model(folder) or (depth > 0 and any(_holds_model(child, depth - 1) for child in inside))


def _stray(folder: Path) -> Diagnostic:
    return Diagnostic.warning(
        folder,
        None,
        "stray-folder",
        f"{folder.name}/ is no model, and a Triton that loads the whole repository stops at it. Move it out. "
        "`tritonctl import` skips it.",
    )


def _entry(folder: Path) -> Entry:
    listing = files.listing(folder)
    path = folder / CONFIG
    document = _document(path, files.read(path)) if path.is_file() else None
    config = document.config if document else ModelConfig()
    model = Model(config, listing, _code(folder, config, listing) if listing else None)
    return Entry(model, folder, path if document else None, document)


def _code(folder: Path, config: ModelConfig, listing: dict[str, int]) -> str | None:
    name = config.default_model_filename or "model.py"
    versions = modelconfig.select_versions(config, modelconfig.versions_in(listing))
    paths = [f"{version}/{name}" for version in versions if name.endswith(".py")]
    present = [path for path in paths if path in listing and listing[path] <= MAX_FILE_SIZE]
    return "\n".join(modelconfig.decode(files.read(folder / path)) for path in present) if present else None


def _document(path: Path, data: bytes) -> Document:
    try:
        return modelconfig.read(data)
    except ConfigError as error:
        raise DocumentError(Diagnostic.error(files.label(path), error.line, error.rule, located(error))) from None


def located(error: ConfigError) -> str:
    """The message with its column; the line has a field of its own."""
    return f"column {error.column}: {error.message}" if error.column else error.message


def repeated_key(path: modelconfig.FieldPath) -> str:
    return (
        f'{modelconfig.dotted(path[:-1])} has the key "{path[-1]}" twice, and Triton silently keeps only the '
        "last. Remove or rename one."
    )


def _repeated_keys(name: str, entry: Entry) -> Iterator[Diagnostic]:
    if entry.document and entry.config_path:
        for path in entry.document.repeated_keys:
            line, message = entry.document.line(path), f"{name}: {repeated_key(path)}"
            yield Diagnostic.warning(files.label(entry.config_path), line, "key-repeated", message)
