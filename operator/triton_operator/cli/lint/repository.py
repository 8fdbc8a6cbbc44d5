"""Reads model folders and repositories from the local disk, as Triton would read them."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.cli import files
from triton_operator.cli.lint.callees import has_unknown_callee
from triton_operator.cli.lint.disk_model import DiskModel, parse_config, read_model
from triton_operator.cli.lint.pod_files import RepositoryPaths
from triton_operator.cli.lint.relocation import relocated
from triton_operator.documents.diagnostics import Diagnostic, DocumentError
from triton_operator.modelconfig import Context, Document, Model, ModelConfig
from triton_operator.modelconfig.rules.contents import CONFIG, looks_like_config, pointer_message

_MODEL_FILE = re.compile(r"config\.pbtxt|model\.(onnx|plan|pt|py|xml|graphdef|savedmodel)")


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
        for name, each in checked.items():
            diagnostics += each.diagnostics
            if self.is_complete and has_unknown_callee(name, each, [*self.models, *self.unreadable]):
                diagnostics.append(_unknown_callee(name, each.folder))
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
    document = parse_config(path, data)
    name = document.config.name or "model"
    return DiskRepository(models={name: DiskModel(Model(document.config), path, path, document)})


def read_folder(path: Path, *, config_name: str | None = None, served_at: Sequence[str] = ()) -> DiskRepository | None:
    """Reads a model folder, or a repository of them. Returns None if the path is neither.

    As with Triton's --model-config-name, a model that has configs/`config_name`.pbtxt gets that config. `served_at` are
    the absolute paths at which a server has had the repository, and which its configs and code may therefore use.
    """
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 - Triton names a model after a link, not after its target.
    repository = DiskRepository(is_complete=not _is_model(path) or _is_repository_with_config(path))
    folders = {each.name: each for each in _subfolders(path)} if repository.is_complete else {absolute.name: path}
    strays, read = {}, {}
    for name, folder in folders.items():
        try:
            if repository.is_complete and (_is_hidden(name) or not _contains_model(folder, depth=3)):
                strays[name] = folder
            else:
                read[name] = read_model(folder, config_name)
        except DocumentError as error:
            repository.unreadable[name] = error.diagnostic

    # A folder with neither a config nor a version may be a library that has a model.py, or shared weights.
    versions = {name: each.versions for name, each in read.items() if each.document or each.versions or len(read) == 1}
    root = absolute if repository.is_complete else absolute.parent
    paths = RepositoryPaths(root, versions, served_at, repository.is_complete)
    for name, on_disk in read.items():
        try:
            repository.models[name] = relocated(name, on_disk, paths) if name in versions else on_disk
        except DocumentError as error:
            repository.unreadable[name] = error.diagnostic

    used = {path.partition("/")[0] for each in repository.models.values() for path in each.used_paths()}
    for name in used - versions.keys():
        repository.models.pop(name, None)
    repository.diagnostics += [_stray_folder(folder) for name, folder in strays.items() if name not in used]
    repository.diagnostics += [*repository.unreadable.values(), *(_loose_files(path) if repository.is_complete else ())]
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


def _is_repository_with_config(folder: Path) -> bool:
    """A config or a model.py beside whole models does not make their repository a model."""
    children = (child for child in _subfolders(folder) if not _is_hidden(child.name))
    return not has_versions(folder) and any((child / CONFIG).is_file() and has_versions(child) for child in children)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or files.is_litter(name)


def _numbered(folder: Path) -> list[Path]:
    return [child for child in _subfolders(folder) if child.name.isdecimal()]


def _subfolders(folder: Path) -> list[Path]:
    return [folder / name for name, status in files.list_folder(folder).items() if stat.S_ISDIR(status.st_mode)]


def _contains_model(folder: Path, depth: int) -> bool:
    children = (child for child in _subfolders(folder) if not _is_hidden(child.name))
    return _is_model(folder) or (depth > 0 and any(_contains_model(child, depth - 1) for child in children))


def _stray_folder(folder: Path) -> Diagnostic:
    message = (
        f"{folder.name}/ is not a model, so a Triton that loads the whole repository fails on it. Move it out of "
        "the repository. `tritonctl import` skips it."
    )
    if not _is_hidden(folder.name) and (found := next(filter(looks_like_config, files.list_folder(folder)), None)):
        message += f" If it is meant as a model, make a {CONFIG} from its {found}."
    return Diagnostic.warning(folder, None, "stray-folder", message)


def _loose_files(root: Path) -> Iterator[Diagnostic]:
    present = files.list_folder(root)
    for link in sorted(each for each in root.iterdir() if each.name not in present and each.is_symlink()):
        if not files.is_litter(link.name):
            cause = f"{link.name} is a link to {link.readlink()}, which does not exist, so Triton cannot start"
            yield Diagnostic.error(link, None, "broken-link", f"{cause}. Remove the link, or add that folder.")
    for name in present:
        if name == CONFIG or (name.endswith(".pbtxt") and name.partition(".")[0] in present):
            message = f"Triton reads no config beside the models. Move its settings into a model's own {CONFIG}."
            yield Diagnostic.warning(root / name, None, "config-ignored", message)
        elif name.endswith(".dvc") and not (root / name.removesuffix(".dvc")).exists():
            yield Diagnostic.warning(root / name, None, "pointer", pointer_message(name, "DVC"))


def _unknown_callee(name: str, folder: Path) -> Diagnostic:
    message = (
        f"{name}: its code calls a model whose name is not in its files, and a BLS call reaches only its own server. "
        f"Put its callees into its InferenceModel, as `tritonctl import --together` does, and list them in its calls."
    )
    return Diagnostic.warning(folder, None, "bls-callee", message)
