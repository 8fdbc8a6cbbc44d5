"""Lay out /models, Triton's model repository, from the artifact store.

Triton reloads a version when anything in its folder, or any shared file of its model, has a newer mtime or ctime.
So an artifact that is in place is never touched, and one that is put in place is a fresh folder of links, which
is newer even when it goes back to older files. They are hard links, because newer Tritons refuse labels that resolve
outside the model's folder. A hidden model gets symlinks, since a hard link would change the ctime of serving files.

A version that a layout drops stays on the disk for as long as any layout has it. That is harmless, because the
config pins the versions, and the old code keeps its files if the new version fails to load.
"""

import logging
import os
import shutil
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import Field

from triton_operator.agent.store import ArtifactStore, remove_atomically, write_durably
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

    def lay_out(self, layout: Layout, texts: Mapping[str, str]) -> None:
        drifted = set(self._store.drifted())
        repaired = set(self._state_file.state.drifted) - drifted
        for folder in layout.folders:
            (self.root / folder.name).mkdir(exist_ok=True)
            for version, artifact in folder.artifacts.items():
                if self._placed.get(folder.name, {}).get(version) != artifact or artifact in repaired:
                    self._remove(folder.name, version)
                    self._link(folder, version, artifact)
                    self._record(folder.name, version, artifact)
            config, text = self.root / folder.name / CONFIG, texts[folder.config].encode()
            if not config.exists() or config.read_bytes() != text:
                (self._scratch / CONFIG).write_bytes(text)
                (self._scratch / CONFIG).rename(config)
        placed = {artifact for artifacts in self._placed.values() for artifact in artifacts.values()}
        self._state_file.save(drifted=sorted(placed & (drifted | repaired - set(layout.artifacts()))))

    def prune(self, layouts: Iterable[Layout]) -> None:
        keep = {(f.name, artifact) for layout in layouts for f in layout.folders for artifact in f.artifacts.values()}
        for model, artifacts in self._placed.items():
            for version, artifact in artifacts.items():
                if (model, artifact) not in keep:
                    self._remove(model, version)
        for path in self.root.iterdir():
            if path.name not in self._placed:
                remove_atomically(path, self._scratch)

    def _link(self, folder: ModelFolder, version: str, artifact: str) -> None:
        source, target = self._store.path(artifact), self.root / folder.name / version
        shutil.rmtree(fresh := self._scratch / "fresh", ignore_errors=True)
        fresh.mkdir()
        for path in sorted(source.rglob("*")):
            relative = path.relative_to(source)
            if path.is_dir():
                (fresh / relative).mkdir()
            elif path.is_symlink():  # It points to a file on a PVC.
                (fresh / relative).symlink_to(path.readlink())
            elif folder.hidden:
                (fresh / relative).symlink_to(os.path.relpath(path, (target / relative).parent))
            else:
                (fresh / relative).hardlink_to(path)
        for path in list(fresh.iterdir()) if version == SHARED else [fresh]:
            path.rename(target / path.relative_to(fresh))

    def _remove(self, model: str, version: str) -> None:
        self._record(model, version, None)  # This comes first, so that after a crash the artifact is placed again.
        for path in list((self.root / model).iterdir()):
            is_shared = path.name != CONFIG and path.name not in self._placed.get(model, {})
            if is_shared if version == SHARED else path.name == version:
                remove_atomically(path, self._scratch)

    def _record(self, model: str, version: str, artifact: str | None) -> None:
        artifacts = {key: value for key, value in {**self._placed.get(model, {}), version: artifact}.items() if value}
        self._state_file.save(placed={key: value for key, value in {**self._placed, model: artifacts}.items() if value})
