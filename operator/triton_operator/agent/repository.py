"""Lay out /models from the store.

Triton reloads a version when anything in its folder, or any other file of its model, has a newer mtime or
ctime. So a part that is already in place is never touched, and one that is put in place is a fresh folder
of links, which is newer also when it goes back to older files. Hard links, because newer Tritons refuse
labels that resolve outside the model's folder; but symbolic ones for a hidden model, since one more hard
link would change the ctime of files that are serving.

A version that a layout drops stays on the disk for as long as any layout has it. The config pins the
versions, so that does no harm, and the old code keeps its files if the new version fails to load.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from triton_operator.agent.state import StateFile
from triton_operator.agent.store import Store, discard
from triton_operator.protocol.contents import CONFIG, SHARED
from triton_operator.protocol.manifest import Layout, ModelFolder


class Repository:
    def __init__(self, root: Path, scratch: Path, store: Store, memory: StateFile) -> None:
        self.root, self._scratch, self._store, self._memory = root, scratch, store, memory
        root.mkdir(parents=True, exist_ok=True)
        scratch.mkdir(parents=True, exist_ok=True)

    def lay_out(self, layout: Layout, texts: Mapping[str, str]) -> None:
        drifted = set(self._store.drifted())
        healed = set(self._memory.state.drifted) - drifted
        for folder in layout.folders:
            home = self.root / folder.name
            home.mkdir(exist_ok=True)
            for number, artifact in folder.artifacts.items():
                if self._memory.state.placed.get(folder.name, {}).get(number) != artifact or artifact in healed:
                    self._remove(folder.name, number)
                    self._link(folder, number, artifact)
                    self._note(folder.name, number, artifact)
            config, text = home / CONFIG, texts[folder.config].encode()
            if not config.exists() or config.read_bytes() != text:
                (self._scratch / CONFIG).write_bytes(text)
                (self._scratch / CONFIG).rename(config)
        placed = {artifact for artifacts in self._memory.state.placed.values() for artifact in artifacts.values()}
        self._memory.save(drifted=sorted(placed & (drifted | healed - set(layout.artifacts()))))

    def prune(self, layouts: Iterable[Layout]) -> None:
        keep = {(f.name, artifact) for layout in layouts for f in layout.folders for artifact in f.artifacts.values()}
        for model, artifacts in self._memory.state.placed.items():
            for number, artifact in artifacts.items():
                if (model, artifact) not in keep:
                    self._remove(model, number)
        for home in self.root.iterdir():
            if home.name not in self._memory.state.placed:
                discard(home, self._scratch / "discarded")

    def _link(self, folder: ModelFolder, number: str, artifact: str) -> None:
        source, home, fresh = (self._store.path(artifact), self.root / folder.name / number, self._scratch / "fresh")
        shutil.rmtree(fresh, ignore_errors=True)
        fresh.mkdir()
        for path in sorted(source.rglob("*")):
            below = path.relative_to(source)
            if path.is_dir():
                (fresh / below).mkdir()
            elif path.is_symlink():
                (fresh / below).symlink_to(path.readlink())  # to a file on a claim
            elif folder.hidden:
                (fresh / below).symlink_to(os.path.relpath(path, (home / below).parent))
            else:
                (fresh / below).hardlink_to(path)
        for path, target in [(p, home / p.name) for p in fresh.iterdir()] if number == SHARED else [(fresh, home)]:
            path.rename(target)

    def _remove(self, model: str, number: str) -> None:
        self._note(model, number, None)  # first, so that a crash in between is mended by placing it again
        placed = self._memory.state.placed.get(model, {})
        for path in list((self.root / model).iterdir()):
            shared = path.name != CONFIG and path.name not in placed
            if shared if number == SHARED else path.name == number:
                discard(path, self._scratch / "discarded")

    def _note(self, model: str, number: str, artifact: str | None) -> None:
        placed = self._memory.state.placed
        artifacts = {key: value for key, value in {**placed.get(model, {}), number: artifact}.items() if value}
        self._memory.save(placed={key: value for key, value in {**placed, model: artifacts}.items() if value})
