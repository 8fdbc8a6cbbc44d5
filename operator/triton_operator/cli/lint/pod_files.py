"""Compares the files that a model can reach in its repository with those that it has in a pod.

A pod has only the models of one resource, and of each only the served versions and the files beside them. Paths in
this module are relative to the repository, which is /models in a pod.
"""

import os
import posixpath
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.cli import files
from triton_operator.cli.lint.installed import InstalledPackages
from triton_operator.documents.diagnostics import Diagnostic, DocumentError
from triton_operator.modelconfig import Severity

IN_POD = "/models"
IN_ANY_IMAGE = ("/opt/tritonserver/backends/", "/usr/", "/etc/", "/dev/", "/proc/", "/sys/", "/tmp/", "/v2/")


def is_above(path: str) -> bool:
    return f"{path}/".startswith("../")


@dataclass(frozen=True)
class RepositoryPaths:
    """The paths of a repository on the local disk."""

    root: Path
    versions: Mapping[str, Collection[int]]  # Each model's served versions. There are none in a checkout of configs.
    served_at: Sequence[str]  # where its old server had it, if that is known
    is_complete: bool  # If it is false, only one model was read, and the root may be any folder.

    @cached_property
    def installed(self) -> InstalledPackages:
        return InstalledPackages(self.root)

    @cached_property
    def shared_files(self) -> dict[str, list[str]]:
        """The paths that are in no model's folder, by their last name."""
        found: dict[str, list[str]] = {}
        for top in sorted(files.list_folder(self.root).keys() - self.versions.keys()) if self.is_complete else ():
            inside: Collection[str] = ()
            if not (top.startswith(".") or self.is_file(top)):
                with suppress(DocumentError):
                    inside = files.list_tree(self.root / top) or ()
            for path in (top, *(f"{top}/{each}".rstrip("/") for each in inside)):
                found.setdefault(posixpath.basename(path), []).append(path)
        return found

    def exists(self, path: str) -> bool:
        return os.path.exists(self.root / path)  # noqa: PTH110 - Path.exists raises for a name that is too long.

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self.root / path)  # noqa: PTH113

    def resolve(self, path: str) -> str:
        """Follows the links in a path, but not one that is the model's folder itself."""
        top, real = path.partition("/")[0], Path(os.path.realpath(self.root / path))
        if real.is_relative_to(home := os.path.realpath(self.root / top)) and top in self.versions:
            return str(top / real.relative_to(home))
        return os.path.relpath(real, os.path.realpath(self.root))

    def locate(self, written: str) -> str | None:
        """Where a path is in the repository, if it is absolute or relative to the old server's working directory.

        Unless `served_at` says where the repository was, such a path is recognised by its end.
        """
        path, is_absolute = posixpath.normpath(written), written.startswith("/")
        for top in (str(self.root), *self.served_at):
            if is_absolute and f"{path}/".startswith(f"{top.rstrip('/')}/"):
                return posixpath.relpath(path, top)
        if (is_absolute and self.served_at) or path.startswith(IN_ANY_IMAGE) or "://" in written:
            return None
        names = path.split("/")
        for start in range(1 + is_absolute, len(names)):
            before, rest = "/".join(names[:start]), "/".join(names[start:])
            is_model = names[start] in self.versions
            if is_model and before == IN_POD:
                return rest
            is_likely = names[start - 1] == self.root.name or ("/" in rest if is_model else is_absolute)
            if is_likely and (is_model or self.is_complete) and not is_above(rest) and self.exists(rest):
                return rest
        return None


@dataclass
class PodFiles:
    """The files that one model has in a pod, with those that must be added for it, and the findings about that."""

    repository: RepositoryPaths
    model: str
    added: dict[str, str] = field(default_factory=dict)  # path in the model's folder -> path in the repository
    neighbours: set[str] = field(default_factory=set)
    unplaced: list[tuple[Path, int | None, str]] = field(default_factory=list)  # file, line, and what may be a path
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def origin_of(self, path: str) -> str | None:
        """What a pod has at this path, if the model whose folder that is in is served there."""
        model, _, inside = path.partition("/")
        for top, origin in self.added.items() if model == self.model else ():
            if f"{inside}/".startswith(f"{top}/"):
                return origin + inside[len(top) :]
        served = self.repository.versions.get(model)
        is_left_out = served is None or (served and set(modelconfig.versions_in([f"{inside}/"])) - set(served))
        return None if is_left_out else path

    def is_own(self, path: str) -> bool:
        return path.partition("/")[0] == self.model and self.origin_of(path) is not None

    def has(self, path: str, wanted: str) -> bool:
        """Whether a pod has the repository's file `wanted` at this path."""
        origin = self.origin_of(path)
        return origin is not None and self.repository.resolve(origin) == self.repository.resolve(wanted)

    def is_free(self, path: str, wanted: str) -> bool:
        """Whether `wanted` can be added at this path, or has been."""
        inside = path.removeprefix(f"{self.model}/")
        if inside in self.added:
            return self.added[inside] == wanted
        return self.is_own(path) and self.origin_of(path) == path and not self.repository.exists(path)

    def add(self, path: str, wanted: str) -> None:
        self.added[path.removeprefix(f"{self.model}/")] = wanted

    def add_to(self, folders: Sequence[str], wanted: str) -> str:
        """Adds a file or folder to each of these folders, under one free name that is not like a version's."""
        name = posixpath.basename(wanted)
        while not name[0].isalpha() or not all(self.is_free(f"{folder}/{name}", wanted) for folder in folders):
            name = f"copy-{name}"
        for folder in folders:
            self.add(f"{folder}/{name}", wanted)
        return name

    def why_absent(self, path: str) -> str:
        """The end of a sentence about a path that a pod does not have, or has only with another model."""
        owner = path.partition("/")[0]
        if is_above(path):
            return "which is outside the repository"
        if owner in self.repository.versions and self.origin_of(path) is None:
            return "which belongs to a version that is not served, and a pod has only the served ones"
        if owner == self.model:
            return "which is at another path in a pod"
        where = f"belongs to the model {owner}" if owner in self.repository.versions else "is in no model's folder"
        return f"which {where}, and a pod has only the folders of its own models"

    def report(self, severity: Severity, file: Path, line: int | None, rule: str, message: str) -> None:
        self.diagnostics.append(Diagnostic(str(file), line, severity, rule, f"{self.model}: {message}"))
