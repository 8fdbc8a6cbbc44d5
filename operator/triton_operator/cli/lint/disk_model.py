"""One model's folder on the local disk: its config, its files, and what can be read in the small ones."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.cli import files
from triton_operator.documents.diagnostics import MAX_FILE_SIZE, Diagnostic, DocumentError
from triton_operator.modelconfig import ConfigError, Document, Model, ModelConfig
from triton_operator.modelconfig.findings import FolderContents
from triton_operator.modelconfig.rules.contents import CONFIG, LINK_AS_TEXT, WEB_PAGE, pointer_message
from triton_operator.protocol import pointers
from triton_operator.protocol.code_scan import UTILS, CodeScan, is_settings

LARGEST_MODULE = 2**20
MAX_SEARCHED_FILES = 2000  # of each kind: code, settings, and files that may be pointers

_LARGEST_STAND_IN = 16 * 1024
_LINK_TARGET = re.compile(rb"(\.\./)+(?!\.git/)[\w.@+/-]+\.\w+")
_WEB_PAGE = re.compile(rb"\s*(<!DOCTYPE html|<html|(<\?xml[^>]*>\s*)?<Error><Code>)", re.IGNORECASE)


@dataclass(frozen=True)
class DiskModel:
    """A model on the local disk. `model` has the config and the files with which a pod can serve it."""

    model: Model
    folder: Path
    config_path: Path
    document: Document | None  # This is None if the model has no config file.
    added: Mapping[str, str] = field(default_factory=dict)  # path in the model -> path in the repository
    links: Mapping[str, str] = field(default_factory=dict)  # the same, for links to other places in the repository
    rewritten: Mapping[str, str] = field(default_factory=dict)  # the new text of settings files, by path
    neighbours: Collection[str] = ()  # It reads the files of these models.
    diagnostics: Sequence[Diagnostic] = ()
    root: Path = Path()  # the repository's absolute path

    @property
    def versions(self) -> list[int]:
        """The versions that are served."""
        return modelconfig.select_versions(self.model.config, modelconfig.versions_in(self.model.files))

    def served_files(self) -> dict[str, int]:
        """The size of each file that a pod gets, the least nested first."""
        sizes, versions = self.model.files or {}, set(self.versions)
        paths = (path for path in sizes if path[-1] != "/" and versions.issuperset(modelconfig.versions_in([path])))
        return {path: sizes[path] for path in sorted(paths, key=lambda path: path.count("/"))}

    def used_paths(self) -> list[str]:
        """The paths in the repository from which it gets files, other than its own folder."""
        return [*self.added.values(), *self.links.values()]

    def path_of(self, path: str) -> Path:
        for top, origin in self.added.items():
            if f"{path}/".startswith(f"{top}/"):
                return self.root / f"{origin}{path[len(top) :]}"
        return self.folder / path

    def read(self, path: str) -> bytes:
        return self.rewritten[path].encode() if path in self.rewritten else files.read(self.path_of(path))


def read_model(folder: Path, config_name: str | None) -> DiskModel:
    named = folder / "configs" / f"{config_name}.pbtxt"
    config_path = named if config_name and named.is_file() else folder / CONFIG
    document = parse_config(config_path, files.read(config_path)) if config_path.is_file() else None
    config = document.config if document else ModelConfig()
    contents = FolderContents(has_base_config=config_path.resolve().parent != named.parent.resolve())
    return DiskModel(Model(config, files.list_tree(folder), None, contents), folder, config_path, document)


def parse_config(path: Path, data: bytes) -> Document:
    if tool := pointer_tool(path.name, data):
        raise DocumentError(files.label(path), None, "pointer", pointer_message(path.name, tool))
    try:
        return modelconfig.read(data)
    except ConfigError as error:
        message = f"column {error.column}: {error.message}" if error.column else error.message
        raise DocumentError(files.label(path), error.line, error.rule, message) from None


def with_contents(on_disk: DiskModel, is_installed: Callable[[str], bool]) -> DiskModel:
    """Reads the code, the settings and the pointers among the files that are served.

    Of an installed package, only the modules that are written for Triton count.
    """
    served = on_disk.served_files()
    own = {path: size for path, size in served.items() if not is_installed(path)}

    def texts(paths: list[str]) -> dict[str, str]:
        return {path: modelconfig.decode(on_disk.read(path)) for path in paths[:MAX_SEARCHED_FILES]}

    name = on_disk.model.config.default_model_filename or "model.py"
    entries = [f"{version}/{name}" for version in on_disk.versions if name.endswith(".py")]
    entry_code = texts([path for path in entries if served.get(path, MAX_FILE_SIZE) < MAX_FILE_SIZE])
    modules = (path for path, size in served.items() if path.endswith(".py") and size <= LARGEST_MODULE)
    code = texts([path for path in modules if path in own or UTILS.encode() in on_disk.read(path)])
    settings = texts([path for path, size in own.items() if is_settings(path, size)])
    small = [path for path, size in own.items() if size <= _LARGEST_STAND_IN][:MAX_SEARCHED_FILES]
    scan = CodeScan.merged(map(CodeScan.of, code.values()))
    contents = replace(
        on_disk.model.folder,
        callees=scan.callees,
        model_control=scan.control,
        pointers={path: tool for path in small if (tool := pointer_tool(path, on_disk.read(path)))},
        texts=code | settings,
    )
    entry_text = "\n".join(entry_code.values()) if entry_code else None
    return replace(on_disk, model=replace(on_disk.model, code=entry_text, folder=contents))


def pointer_tool(path: str, data: bytes) -> str | None:
    """On the local disk, a file may also be what Git has made of a link, or what a failed download has left."""
    if _LINK_TARGET.fullmatch(data) or (path.isdecimal() and data.isdigit()):
        return LINK_AS_TEXT
    is_page = _WEB_PAGE.match(data) and not path.lower().endswith((".html", ".htm", ".xml", ".j2", ".jinja"))
    return WEB_PAGE if is_page else pointers.pointer_tool(data)
