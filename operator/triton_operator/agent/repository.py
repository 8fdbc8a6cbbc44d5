"""Lay out /models, Triton's model repository, from the artifact store.

Triton reloads a version when anything in its folder, or any shared file of its model, has a newer mtime or ctime.
So an artifact that is in place is never touched, and one that is put in place is a fresh folder of links, which
is newer even when it goes back to older files. They are hard links, because newer Tritons refuse labels that resolve
outside the model's folder. A hidden model gets symlinks, since a hard link would change the ctime of serving files.
Its own code is copied, though, because code often finds the model's other files from the real path of `__file__`.

ONNX external data can be neither kind of link, so it is moved from the store to the one folder that needs it. If a
hidden model needs the data that a serving model has, it gets a copy.

A version that a layout drops stays on the disk for as long as any layout has it. That is harmless, because the
config pins the versions, and the old code keeps its files if the new version fails to load.
"""

import logging
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pydantic import Field

from triton_operator.agent import redirects
from triton_operator.agent.store import TRIAL_COPY, ArtifactStore, remove_atomically, write_durably
from triton_operator.api import names
from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT
from triton_operator.protocol.agent_status import ServerFault
from triton_operator.protocol.contents import CONFIG, SHARED
from triton_operator.protocol.manifest import Layout, ModelFolder

log = logging.getLogger(__name__)


class AgentState(Record):
    """What the agent has put in /models, and for which run of Triton. It survives a restart of the agent."""

    format: int = FORMAT
    boot: str = ""
    serial: int = 0
    layout: Layout = Layout()
    placing: bool = False  # A change of layout has begun and not finished.
    placed: dict[str, dict[str, str]] = Field(default_factory=dict)  # model -> version or SHARED -> artifact id
    drifted: list[str] = Field(default_factory=list)  # These placed artifacts differ from what was pinned.
    required: list[str] | None = None  # These models must stay ready. It is None until the pod is first ready.
    to_load: list[str] = Field(default_factory=list)  # This run of Triton has yet to be given these models.
    restarts: list[ServerFault] = Field(default_factory=list)
    restart_count: int = 0


class StateFile:
    """The AgentState in memory, and the file that is replaced atomically whenever it changes."""

    def __init__(self, file: Path) -> None:
        self._file, self.lock = file, threading.RLock()
        try:
            self.state = AgentState.model_validate_json(file.read_bytes() if file.exists() else "{}")
        except ValueError:
            log.warning("%s is damaged, so /models is laid out again", file)
            self.state = AgentState()

    def save(self, **changes: object) -> None:
        with self.lock:
            if (state := self.state.replace(**changes)) != self.state:
                write_durably(self._file, state.model_dump_json(by_alias=True))
                self.state = state


class ModelsDirectory:
    """The /models directory. In its methods, `version` is a version's number, or SHARED for the shared files."""

    def __init__(self, root: Path, scratch: Path, store: ArtifactStore, state_file: StateFile) -> None:
        self.root, self._scratch, self._store, self._state_file = root, scratch, store, state_file
        root.mkdir(parents=True, exist_ok=True)
        scratch.mkdir(parents=True, exist_ok=True)

    @property
    def _placed(self) -> Mapping[str, Mapping[str, str]]:
        return self._state_file.state.placed

    def trial_copies(self, layout: Layout) -> list[str]:
        """Return the ids of the copies of external data that the layout needs in the store, besides its artifacts."""
        serving = {artifact for f in layout.folders if not f.hidden for artifact in f.artifacts.values()}
        hidden = {artifact for f in layout.folders if f.hidden for artifact in f.artifacts.values()}
        return [
            artifact + TRIAL_COPY for artifact in sorted(serving & hidden) if self._store.has_external_data(artifact)
        ]

    def lay_out(self, layout: Layout, texts: Mapping[str, str]) -> None:
        drifted = set(self._store.drifted())
        repaired = set(self._state_file.state.drifted) - drifted
        copies = self.trial_copies(layout)
        for folder in layout.folders:
            (self.root / folder.name).mkdir(exist_ok=True)
            for version, artifact in folder.artifacts.items():
                if self._placed.get(folder.name, {}).get(version) != artifact or artifact in repaired:
                    self._remove(folder.name, version)
                    copy = artifact + TRIAL_COPY
                    self._link(folder, version, artifact, copy if folder.hidden and copy in copies else artifact)
                    self._record(folder.name, version, artifact)
            if folder.own_script:
                self._write_redirects(folder, folder.own_script)
            config, text = self.root / folder.name / CONFIG, texts[folder.config].encode()
            if not config.exists() or config.read_bytes() != text:
                (self._scratch / CONFIG).write_bytes(text)
                (self._scratch / CONFIG).rename(config)
        placed = {artifact for artifacts in self._placed.values() for artifact in artifacts.values()}
        self._state_file.save(drifted=sorted(placed & (drifted | repaired - set(layout.artifacts()))))

    def _write_redirects(self, folder: ModelFolder, own_script: str) -> None:
        for version in folder.versions:
            if not (script := self.root / folder.name / str(version) / names.REDIRECT_SCRIPT).exists():
                (self._scratch / script.name).write_text(redirects.script_for(folder.name, folder.trial_of, own_script))
                (self._scratch / script.name).rename(script)

    def prune(self, layouts: Iterable[Layout]) -> None:
        keep = {(f.name, artifact) for layout in layouts for f in layout.folders for artifact in f.artifacts.values()}
        for model, artifacts in self._placed.items():
            for version, artifact in artifacts.items():
                if (model, artifact) not in keep:
                    self._remove(model, version)
        self._discard({path for path in self.root.iterdir() if path.name not in self._placed})

    def _link(self, folder: ModelFolder, version: str, artifact: str, data_from: str) -> None:
        """`data_from` is the artifact or its copy. Another folder that has that data is removed, and is not serving."""
        source, target = self._store.path(artifact), self.root / folder.name / version
        external_data = set(self._store.external_data(data_from))
        for model in [path.name for path in self.root.iterdir()] if external_data else []:
            home = self.root / model / version
            if any(_is_same(home / name, self._store.path(data_from) / name) for name in external_data):
                self._remove(model, version)
        shutil.rmtree(self._scratch, ignore_errors=True)  # A crash may have left a hard link there.
        (fresh := self._scratch / "fresh").mkdir(parents=True)
        for relative, entry in _walk(source):
            if relative in external_data:
                (fresh / relative).hardlink_to(self._store.path(data_from) / relative)
            elif entry.is_symlink():  # It points to a file on a PVC.
                (fresh / relative).symlink_to(Path(entry).readlink())
            elif entry.is_dir():
                (fresh / relative).mkdir()
            elif folder.hidden and relative.endswith(".py") and "site-packages" not in relative.split("/"):
                shutil.copy(entry, fresh / relative)
            elif folder.hidden:
                (fresh / relative).symlink_to(os.path.relpath(entry, (target / relative).parent))
            else:
                os.link(entry, f"{fresh}/{relative}")  # A Path would take longer to make than the link.
        for path in list(fresh.iterdir()) if version == SHARED else [fresh]:
            path.rename(target / path.relative_to(fresh))
        for name in external_data:
            self._store.finish_move(data_from, name, target / name)

    def _remove(self, model: str, version: str) -> None:
        self._record(model, version, None)  # This comes first, so that after a crash the artifact is placed again.
        kept, paths = {CONFIG, *self._placed.get(model, {})}, (self.root / model).iterdir()
        self._discard(
            {path for path in paths if (path.name not in kept if version == SHARED else path.name == version)}
        )

    def _discard(self, paths: set[Path]) -> None:
        if paths:
            self._store.move_back(paths)
        for path in paths:
            remove_atomically(path, self._scratch)

    def _record(self, model: str, version: str, artifact: str | None) -> None:
        artifacts = {key: value for key, value in {**self._placed.get(model, {}), version: artifact}.items() if value}
        self._state_file.save(placed={key: value for key, value in {**self._placed, model: artifacts}.items() if value})


def _is_same(file: Path, other: Path) -> bool:
    return file.exists() and file.samefile(other)


def _walk(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each folder before its contents, with its path below `root`. Unlike `rglob`, this skips no error."""
    folders = [""]
    while folders:
        with os.scandir(root / (folder := folders.pop())) as entries:
            for entry in entries:
                yield folder + entry.name, entry
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")
