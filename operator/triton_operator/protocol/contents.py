"""Which files a model has. The controller and every agent compute this from the same listings.

A model's folder is split into artifacts: one for each version, and one for everything else. An artifact's id is
a digest of its files' paths, sizes and file versions, so a source can be pinned without being downloaded.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from pydantic import Field

from triton_operator.api.base import Record, digest
from triton_operator.protocol import file_versions, pointers
from triton_operator.protocol.code_scan import CodeScan, is_settings
from triton_operator.protocol.locations import SourceLocation

CONFIG = "config.pbtxt"
LARGEST_TEXT = 2**20  # of a config.pbtxt, and of a Python file that is searched for calls to other models
SHARED = ""  # the artifact with everything outside the version folders

# With these functions a Python model may complete its config, so a config that looks wrong may still load.
HOOKS = ("auto_complete_config", "set_max_batch_size")
BATCHING_HOOK = "set_dynamic_batching"

_VERSION = re.compile(r"(0|[1-9][0-9]*)/")


class ListedFile(Record):
    """One file or folder in a Listing."""

    size: int
    file_version: str = Field(alias="stamp")  # changes when the file does


class Listing(Record):
    """What an agent found at a URI. A lone file has the path "", and a folder's path ends in a slash."""

    entries: dict[str, ListedFile]
    config: str | None = None  # the config.pbtxt at its top, or the lone file if it is one; in base64
    mentions: list[str] = Field(default_factory=list)  # models whose names its Python files quote
    mentions_by_folder: dict[str, list[str]] | None = None  # by version or SHARED; an older agent does not say
    hooks: list[str] = Field(default_factory=list)  # those of HOOKS and BATCHING_HOOK that its Python files have
    engines: list[str] | None = None  # the LLM engines that its Python files import
    scans: dict[str, CodeScan] | None = None  # by version or SHARED, where the code does anything with other models
    pointers: dict[str, str] | None = None  # the files that are only pointers, and the tool of each
    commit: str = ""  # of a Hugging Face repository, or the digest of a manifest in a registry

    def mentions_in(self, folders: Iterable[str]) -> list[str]:
        by_folder = self.mentions_by_folder
        return self.mentions if by_folder is None else [name for each in folders for name in by_folder.get(each, ())]


class ArtifactSpec(Record):
    """Where the files of a model's folder come from: a source, files with their own URIs, and inline texts."""

    source: SourceLocation | None = None
    files: dict[str, SourceLocation] = Field(default_factory=dict)  # by path
    texts: dict[str, str] = Field(default_factory=dict)  # path -> key in the ConfigMap

    def locations(self) -> list[SourceLocation]:
        return [*([self.source] if self.source else []), *self.files.values()]

    def local_part(self) -> "ArtifactSpec":
        """Leave out the locations whose bytes must be downloaded or unpacked."""
        files = {path: location for path, location in self.files.items() if location.is_local}
        return self.replace(source=self.source if self.source and self.source.is_local else None, files=files)

    def pinned(self, listings: Mapping[str, Listing]) -> "ArtifactSpec":
        def pin(location: SourceLocation) -> SourceLocation:
            return location.replace(commit=listings[location.key].commit)

        files = {path: pin(location) for path, location in self.files.items()}
        return self.replace(source=self.source and pin(self.source), files=files)

    def for_artifact(self, folder: str) -> "ArtifactSpec":
        """Leave out the locations that add nothing to this artifact, so that fetching it does not depend on them."""
        number = None if folder == SHARED else int(folder)
        files = {path: location for path, location in self.files.items() if version_of(f"{path}/") == number}
        return self.replace(files={path: location for path, location in files.items() if path != CONFIG})


@dataclass(frozen=True)
class SourceFile:
    """Where one file comes from: `path` below `location`, or with no location, the ConfigMap key `path`."""

    location: SourceLocation | None
    path: str
    size: int
    file_version: str

    @cached_property
    def identity(self) -> str:
        """Equal for two files only if their bytes are."""
        if file_versions.names_content(self.file_version):
            return digest([self.size, self.file_version], 32)
        where = [self.location.uri, "" if self.location.signed else self.location.query] if self.location else None
        return digest([where, self.path, self.size, self.file_version], 32)

    @property
    def address(self) -> str:
        """What its source is asked for. A registry knows a file only by its digest."""
        return self.file_version if self.location and self.location.parsed.is_oci else self.path

    @property
    def checksum(self) -> str:
        """A file version that its bytes can be checked against, if there is one."""
        if self.location and self.location.sha256 and not self.path:
            return file_versions.SHA256 + self.location.sha256
        return self.file_version if file_versions.is_checksum(self.file_version) else ""


FileTree = dict[str, SourceFile]


def version_of(path: str) -> int | None:
    """The version whose folder a path is in."""
    return int(match[1]) if (match := _VERSION.match(path)) else None


def folder_of(path: str) -> str:
    """The artifact that a path belongs to: a version's number, or SHARED."""
    return match[1] if (match := _VERSION.match(path)) else SHARED


def is_read_for_listing(path: str, size: int) -> bool:
    is_text = (path == CONFIG or path.endswith(".py")) and size <= LARGEST_TEXT
    return is_text or is_settings(path, size) or size in pointers.SIZES


def text_key(text: str, name: str = "file") -> str:
    """A ConfigMap key that changes with the text, so that two revisions' files can be stored side by side."""
    return f"{digest(text, 16)}.{name}"


def is_text_of(key: str, text: str) -> bool:
    return key.startswith(text_key(text, ""))


def assemble(artifact_spec: ArtifactSpec, listings: Mapping[str, Listing], texts: Mapping[str, str]) -> FileTree:
    """List a model's folder: the source, in which each entry of `files` replaces what was at its path."""

    def listed(location: SourceLocation, prefix: str) -> FileTree:
        entries = listings[location.key].entries
        files = (SourceFile(location, path, entry.size, entry.file_version) for path, entry in entries.items())
        return {f"{prefix}/{file.path}".lstrip("/") if file.path else prefix: file for file in files}

    layers = {path: listed(location, path) for path, location in artifact_spec.files.items()}
    for path, key in artifact_spec.texts.items():
        layers[path] = {path: SourceFile(None, key, len(texts[key].encode()), "")}

    tree = listed(artifact_spec.source, "") if artifact_spec.source else {}
    for top, layer in sorted(layers.items()):
        tree = {
            path: file
            for path, file in tree.items()
            if not f"{path}/".startswith(f"{top}/") and not top.startswith(f"{path}/")
        } | layer
    return tree


def artifact_files(tree: FileTree, folder: str) -> FileTree:
    """The files of a version (`folder` is its number) or the shared ones, by their paths in the artifact."""
    if folder == SHARED:
        return {path: file for path, file in tree.items() if path != CONFIG and not _VERSION.match(path)}
    prefix = f"{folder}/"
    return {path[len(prefix) :]: file for path, file in tree.items() if path.startswith(prefix)}


def artifact_id(model: str, folder: str, tree: FileTree) -> str:
    """Artifacts are never shared between models or versions.

    A second hard link changes a file's ctime, which makes Triton reload whatever already serves it.
    """
    return id_of_files(model, folder, {path: file.identity for path, file in tree.items() if path and path[-1] != "/"})


def id_of_files(model: str, folder: str, identities: Mapping[str, str]) -> str:
    return digest([model, folder, identities], 16)


def artifact_ids(model: str, tree: FileTree | None, versions: Iterable[int]) -> dict[str, str]:
    folders = [SHARED, *map(str, versions)]
    return {folder: artifact_id(model, folder, artifact_files(tree or {}, folder)) for folder in folders}
