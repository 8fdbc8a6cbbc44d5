"""Reads model folders and repositories from the local disk, as Triton would read them."""

import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.cli import files
from triton_operator.documents.diagnostics import MAX_FILE_SIZE, Diagnostic, DocumentError
from triton_operator.modelconfig import ConfigError, Context, Document, Model, ModelConfig
from triton_operator.modelconfig.findings import FolderContents

CONFIG = "config.pbtxt"
_MODEL_FILE = re.compile(r"config\.pbtxt|model\.(onnx|plan|pt|py|xml|graphdef|savedmodel)")


@dataclass(frozen=True)
class DiskModel:
    """A model on the local disk, with the paths that its diagnostics point to."""

    model: Model
    folder: Path
    config_path: Path
    document: Document | None  # This is None if the model has no config file.


@dataclass
class DiskRepository:
    """The models that were read from one path, and the diagnostics from reading them."""

    is_complete: bool = False  # This is false for a single model, whose ensemble members may be anywhere.
    models: dict[str, DiskModel] = field(default_factory=dict)
    unreadable: dict[str, Diagnostic] = field(default_factory=dict)  # These are among the diagnostics too.
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def check(self, names: list[str] | None = None, gpus: int | None = None) -> list[Diagnostic]:
        """Runs the lint rules on all models, or on some that are served together."""
        checked = self.models if names is None else {name: self.models[name] for name in names}
        diagnostics = [
            Diagnostic.warning(files.label(on_disk.config_path), line, "key-repeated", message)
            for name, on_disk in checked.items()
            if on_disk.document
            for line, message in repeated_keys(name, on_disk.document)
        ]
        # An unreadable model gets an empty stand-in, so that its ensemble does not also report it as missing.
        models = {name: Model(ModelConfig()) for name in self.unreadable}
        models |= {name: on_disk.model for name, on_disk in checked.items()}
        for finding in modelconfig.check(models, Context(gpus=gpus, complete=self.is_complete)):
            if on_disk := checked.get(finding.model):
                path, line = on_disk.folder, None
                if on_disk.document and (finding.field or on_disk.model.files is None):
                    path, line = on_disk.config_path, on_disk.document.line(finding.field) or 1
                message = f"{finding.model}: {finding.message}"
                diagnostics.append(Diagnostic(files.label(path), line, finding.severity, finding.rule, message))
        return diagnostics


def read_lone_config(path: Path, data: bytes) -> DiskRepository:
    """Reads a config without its folder, so the model may have any name."""
    document = _parse_config(path, data)
    name = document.config.name or "model"
    return DiskRepository(models={name: DiskModel(Model(document.config), path, path, document)})


def read_folder(path: Path, *, config_name: str | None = None) -> DiskRepository | None:
    """Reads a model folder, or a repository of them. Returns None if the path is neither.

    As with Triton's --model-config-name, a model that has configs/`config_name`.pbtxt gets that config.
    """
    repository = DiskRepository(is_complete=not _is_model(path))
    for folder in _subfolders(path) if repository.is_complete else [path]:
        name = folder.name if folder.name not in ("", "..") else folder.resolve().name
        try:
            if repository.is_complete and (name.startswith(".") or not _contains_model(folder, depth=3)):
                repository.diagnostics.append(_stray_folder(folder))
            else:
                repository.models[name] = _read_model(folder, config_name)
        except DocumentError as error:
            if name == "lost+found":  # Only root can read this folder of a volume.
                repository.diagnostics.append(_stray_folder(folder))
            else:
                repository.diagnostics.append(error.diagnostic)
                repository.unreadable[name] = error.diagnostic
    return repository if repository.models or repository.unreadable else None


def has_versions(folder: Path) -> bool:
    """A numbered folder is a version, unless it is itself a model with a number for a name."""
    return any(CONFIG not in files.list_folder(child) or not _numbered(child) for child in _numbered(folder))


def repeated_keys(model: str, document: Document) -> Iterator[tuple[int | None, str]]:
    """Yields a line and a message for each map key that a config has twice."""
    for path in document.repeated_keys:
        repeated = f'{model}: {modelconfig.dotted(path[:-1])} has the key "{path[-1]}" twice'
        yield document.line(path), f"{repeated}, and Triton silently keeps only the last. Remove or rename one."


def _is_model(folder: Path) -> bool:
    return any(map(_MODEL_FILE.fullmatch, files.list_folder(folder))) or has_versions(folder)


def _numbered(folder: Path) -> list[Path]:
    return [child for child in _subfolders(folder) if child.name.isdecimal()]


def _subfolders(folder: Path) -> list[Path]:
    return [folder / name for name, status in files.list_folder(folder).items() if stat.S_ISDIR(status.st_mode)]


def _contains_model(folder: Path, depth: int) -> bool:
    children = (child for child in _subfolders(folder) if not child.name.startswith("."))
    return _is_model(folder) or (depth > 0 and any(_contains_model(child, depth - 1) for child in children))


def _stray_folder(folder: Path) -> Diagnostic:
    message = (
        f"{folder.name}/ is not a model, so a Triton that loads the whole repository fails on it. Move it out of "
        "the repository. `tritonctl import` skips it."
    )
    return Diagnostic.warning(folder, None, "stray-folder", message)


def _read_model(folder: Path, config_name: str | None) -> DiskModel:
    named = folder / "configs" / f"{config_name}.pbtxt"
    sizes, config_path = files.list_tree(folder), named if config_name and named.is_file() else folder / CONFIG
    document = _parse_config(config_path, files.read(config_path)) if config_path.is_file() else None
    config = document.config if document else ModelConfig()
    code = _read_python_code(folder, config, sizes) if sizes else None
    model = Model(config, sizes, code, FolderContents(has_base_config=config_path != named))
    return DiskModel(model, folder, config_path, document)


def _read_python_code(folder: Path, config: ModelConfig, sizes: dict[str, int]) -> str | None:
    name = config.default_model_filename or "model.py"
    versions = modelconfig.select_versions(config, modelconfig.versions_in(sizes))
    paths = [f"{version}/{name}" for version in versions if name.endswith(".py")]
    present = [path for path in paths if path in sizes and sizes[path] <= MAX_FILE_SIZE]
    return "\n".join(modelconfig.decode(files.read(folder / path)) for path in present) if present else None


def _parse_config(path: Path, data: bytes) -> Document:
    try:
        return modelconfig.read(data)
    except ConfigError as error:
        message = f"column {error.column}: {error.message}" if error.column else error.message
        raise DocumentError(files.label(path), error.line, error.rule, message) from None
