"""Follows a Python model's imports, and finds the modules and files that it would lack in a pod.

Each module is read twice: as it runs in the repository, with its links, and as it runs in a pod. Code cannot be
rewritten, so a file is added only where the code will look for it. For a module that is the model's folder, which the
Python backend puts on sys.path.
"""

import platform
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from triton_operator.cli import files
from triton_operator.cli.lint.disk_model import LARGEST_MODULE, MAX_SEARCHED_FILES, pointer_tool
from triton_operator.cli.lint.pod_files import IN_ANY_IMAGE, IN_POD, PodFiles, is_above
from triton_operator.cli.lint.python_paths import ROOT, UNKNOWN, Access, Import, ModuleLocation, PathUse, read_module
from triton_operator.modelconfig import Severity, templates

OLD_PATH = "old-path"

_RULE = "outside-file"
_IMPORTING = (Access.IMPORT_FIRST, Access.IMPORT_LAST)
_PLACEHOLDER = re.compile(r"\$\{\w{1,100}\}|\{\{ ?[\w.]{1,100} ?\}\}|\{% .{1,200}? %\}")
_MOVE = "Move it into the model's folder, beside config.pbtxt, and change the code"


@dataclass(frozen=True)
class _Path:
    """A path in the repository, and the one that the same code gets in a pod, unless that is outside /models."""

    on_disk: str
    in_pod: str | None

    def join(self, relative: str) -> "_Path":
        in_pod = self.in_pod and posixpath.normpath(f"{self.in_pod}/{relative}")
        return _Path(posixpath.normpath(f"{self.on_disk}/{relative}"), in_pod)


class CodeFollower:
    """Follows the code of one version. `shown_root` is the repository's path as the user gave it."""

    def __init__(self, pod: PodFiles, version: int, shown_root: Path) -> None:
        self._pod, self._repository, self._version, self._shown_root = pod, pod.repository, version, shown_root
        self._homes = [f"{pod.model}/{version}", pod.model]
        self._search_path = [_Path(home, home) for home in self._homes]
        self._unused_folders: dict[_Path, tuple[_Path, int]] = {}
        self._imports: list[tuple[_Path, Import]] = []
        self.modules: dict[_Path, bytes] = {}

    def follow(self, filename: str) -> None:
        self._read(self._search_path[0].join(filename))
        known = 0
        while known < len(self.modules):  # A new module may add a folder for what others import.
            known = len(self.modules)
            waiting, self._imports = self._imports, []
            unresolved = [(module, each) for module, each in waiting if not self._import(module, each)]
            self._imports += unresolved
        if any(UNKNOWN in each.name for _, each in self._imports):
            for folder, (module, line) in self._unused_folders.items():
                cause = f"it may import modules from {folder.on_disk}, {self._pod.why_absent(folder.on_disk)}"
                self._report(Severity.WARNING, module, line, f"{cause}. Move them beside config.pbtxt.")

    def _read(self, module: _Path) -> None:
        file = self._repository.root / module.on_disk
        if module in self.modules or len(self.modules) >= MAX_SEARCHED_FILES:
            return
        if self._repository.installed.has(module.on_disk):
            return
        if not self._repository.is_file(module.on_disk) or file.stat().st_size > LARGEST_MODULE:
            return
        data = self.modules[module] = files.read(file)
        model, version = self._pod.model, self._version
        try:
            uses, imports = read_module(data, ModuleLocation(f"{ROOT}/{module.on_disk}", model, version, self._resolve))
        except SyntaxError as error:
            self._report_syntax(module, error)
            return
        in_pod = uses
        if module.in_pod != module.on_disk or b"realpath" in data or b"resolve" in data:
            in_pod, _ = read_module(data, ModuleLocation(f"{ROOT}/{module.in_pod}", model, version, str))
        self._imports += [(module, each) for each in imports]
        self._check_all(module, zip(uses, in_pod, strict=False))

    def _report_syntax(self, module: _Path, error: SyntaxError) -> None:
        line = error.lineno or 1
        if found := _PLACEHOLDER.findall(error.text or ""):
            message = f"{templates.describe(found)}. Put a value in place of each."
            self._report(Severity.ERROR, module, line, message, "template")
        elif not pointer_tool(module.on_disk, self.modules[module]):
            cause = f"Python {platform.python_version()} cannot read this code ({error.msg}), so it is not checked"
            fix = "Correct it, unless it is written for a newer Python"
            self._report(Severity.WARNING, module, line, f"{cause}. {fix}.", "python-syntax")

    def _check_all(self, module: _Path, uses: Iterable[tuple[PathUse, PathUse]]) -> None:
        found: dict[tuple[_Path, Access], PathUse] = {}
        for use, in_pod in uses:
            path = None if use.access is Access.NAME else self._path_of(use.path, in_pod.path)
            if path:
                found.setdefault((path, use.access), use)
            if (path and not {UNKNOWN, "*"} & set(use.path)) or use.path.startswith(IN_ANY_IMAGE):
                continue
            if use.access in _IMPORTING:
                self._guess_search_path()
            elif use.access in (Access.READ, Access.NAME):
                self._pod.unplaced.append((self._shown_root / module.on_disk, use.line, use.path))
        folders = {path for path, access in found if access in _IMPORTING}
        for (path, access), use in found.items():
            if access is not Access.READ or path not in folders:
                self._check(module, use, path)

    def _guess_search_path(self) -> None:
        """An unknown entry of sys.path may be an older version, if a module is only there."""
        root, model = self._repository.root, self._pod.model
        versions = [f"{model}/{name}" for name in files.list_folder(root / model) if name.isdecimal()]
        guesses = (_Path(each, None) for each in reversed(versions))
        self._search_path += [each for each in guesses if each not in self._search_path]

    def _resolve(self, value: str) -> str:
        if not value.startswith(ROOT) or UNKNOWN in value:
            return value
        return f"{ROOT}/{self._repository.resolve(_known_part(value))}"

    def _path_of(self, on_disk: str, in_pod: str) -> _Path | None:
        if on_disk.startswith(ROOT):
            return _Path(_known_part(on_disk), _known_part(in_pod))
        if on_disk.startswith(f"{UNKNOWN}/.."):  # A function is often given the model's folder, or its version's.
            guesses = (_known_part(f"{ROOT}/{home}{on_disk[1:]}") for home in self._homes)
            found = [path for path in guesses if path != "." and not is_above(path) and self._repository.exists(path)]
            return _Path(found[0], found[0]) if found else None
        written = on_disk.partition(UNKNOWN)[0].rpartition("/")[0] if UNKNOWN in on_disk else on_disk
        if posixpath.normpath(written) == IN_POD and not self._repository.served_at:
            return _Path(".", ".")
        path = self._repository.locate(written)
        is_same = posixpath.normpath(written) == posixpath.normpath(f"{IN_POD}/{path}")
        return _Path(path, path if is_same else None) if path else None

    def _check(self, module: _Path, use: PathUse, path: _Path) -> None:
        if use.access is Access.READ:
            self._check_read(module, use.line, path)
        elif use.access in _IMPORTING:
            if path not in self._search_path:
                self._search_path.insert(0 if use.access is Access.IMPORT_FIRST else len(self._search_path), path)
                if not self._is_in_pod(path):
                    self._unused_folders[path] = module, use.line
        elif use.access is Access.WRITE or not self._repository.exists(path.on_disk):
            message = f"it writes to {path.on_disk}, but {IN_POD} is read-only in a pod. Write below /tmp."
            self._report(Severity.WARNING, module, use.line, message, "read-only")

    def _check_read(self, module: _Path, line: int, path: _Path) -> None:
        pod, target = self._pod, path.on_disk
        cause, exists = f"it reads {target}, {pod.why_absent(target)}", self._repository.exists(target)
        if self._is_in_pod(path):
            self._note_neighbour(module, line, path)
        elif set(target.split("/")) <= {".", ".."}:
            cause = "it builds a path from the repository's own folder, or from one above that"
            self._report(Severity.WARNING, module, line, f"{cause}. A pod has only its own models' folders there.")
            return
        elif path.in_pod and exists and not is_above(target) and pod.is_free(path.in_pod, target):
            pod.add(path.in_pod, target)
            self._report(Severity.WARNING, module, line, f"{cause}. `tritonctl import` adds it as {path.in_pod}.")
        elif path.in_pod is None:
            own = f'Build it from args["model_repository"], or write {IN_POD}/{target}'
            message = f"it reads {target} by a path of the old server. {own if pod.is_own(target) else _MOVE}."
            self._report(Severity.ERROR if exists else Severity.WARNING, module, line, message, OLD_PATH)
        elif exists or not (" " in target or pod.is_own(path.in_pod)):
            self._report(Severity.ERROR if exists else Severity.WARNING, module, line, f"{cause}. {_MOVE}.")
        if target.endswith(".py") and self._is_in_pod(path):
            self._read(path)

    def _import(self, module: _Path, wanted: Import) -> bool:
        """Returns whether the name was found."""
        names = wanted.name.split(".")
        stems = ["/".join(names[: end + 1]) for end in range(len(names))]
        candidates = [f"{stem}{suffix}" for stem in stems for suffix in ("/__init__.py", ".py")]
        folders = [*self._search_path, *[_Path(".", None)] * self._repository.is_complete]  # as with PYTHONPATH
        for folder in [module.join("/".join([".."] * wanted.level))] if wanted.level else folders:
            if found := [file for file in candidates if self._repository.is_file(f"{folder.on_disk}/{file}")]:
                self._unused_folders.pop(folder, None)
                for file in found:
                    if path := self._provide(module, wanted.line, folder, file):
                        self._read(path)
                return True
        return False

    def _provide(self, module: _Path, line: int, folder: _Path, file: str) -> _Path | None:
        """Returns where a pod will have an imported file, if it can."""
        pod, path, name = self._pod, folder.join(file), file.partition("/")[0]
        if self._is_in_pod(path):
            self._note_neighbour(module, line, path)
            return path
        top, stem = folder.join(name).on_disk, name.removesuffix(".py")
        if pod.has(f"{pod.model}/{file}", path.on_disk):
            return _Path(path.on_disk, f"{pod.model}/{file}")
        rivals = (f"{home}/{stem}{suffix}" for home in self._homes for suffix in ("", ".py"))
        is_taken = any(map(self._repository.exists, rivals)) or not pod.is_free(f"{pod.model}/{name}", top)
        if is_above(top) or is_taken or not stem.isidentifier() or top in self._repository.versions:
            cause = f"it imports {path.on_disk}, {pod.why_absent(path.on_disk)}"
            fix = "Move it beside config.pbtxt, under a name that the model does not have yet, and import it from there"
            self._report(Severity.ERROR, module, line, f"{cause}. {fix}.")
            return None
        # An installed package needs the others beside it, and its imports are not followed.
        is_installed = self._repository.installed.has(top) and folder.on_disk != "."
        for each in files.list_folder(self._repository.root / folder.on_disk) if is_installed else [name]:
            if pod.is_free(f"{pod.model}/{each}", folder.join(each).on_disk) and not files.is_litter(each):
                pod.add(f"{pod.model}/{each}", folder.join(each).on_disk)
        fix = "`tritonctl import` adds it to the model's folder, where Python finds it too"
        self._report(Severity.WARNING, module, line, f"it imports {top}, {pod.why_absent(top)}. {fix}.")
        return _Path(path.on_disk, f"{pod.model}/{file}")

    def _is_in_pod(self, path: _Path) -> bool:
        return path.in_pod is not None and self._pod.has(path.in_pod, path.on_disk)

    def _note_neighbour(self, module: _Path, line: int, path: _Path) -> None:
        owner = str(path.in_pod).partition("/")[0]
        if owner not in (self._pod.model, *self._pod.neighbours):
            self._pod.neighbours.add(owner)
            cause = f"it reads {path.on_disk}, {self._pod.why_absent(str(path.in_pod))}"
            fix = "`tritonctl import` puts both models into one InferenceModel"
            self._report(Severity.WARNING, module, line, f"{cause}. {fix}.")

    def _report(self, severity: Severity, module: _Path, line: int, message: str, rule: str = _RULE) -> None:
        self._pod.report(severity, self._shown_root / module.on_disk, line, rule, message)


def _known_part(value: str) -> str:
    """The path of a value that starts with ROOT, as far as its names are known."""
    path = posixpath.normpath(f".{value[1:]}")
    return (path.partition(UNKNOWN)[0].rpartition("/")[0] or ".") if UNKNOWN in path else path
