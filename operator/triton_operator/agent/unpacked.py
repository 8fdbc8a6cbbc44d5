"""Archives that a pod has unpacked.

Once their parts are in the store, only the listing and the texts that a survey reads are kept. With those, a
later revision of the same archive is resolved without fetching it again.
"""

import json
import shutil
from collections.abc import Collection
from pathlib import Path

from triton_operator.agent.remote.archives import blob
from triton_operator.agent.tidying import Item, Items
from triton_operator.protocol.contents import CONFIG, LARGEST_TEXT, SourceFile

INDEX = "index.json"


class Unpacked:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.by_place: dict[str, SourceFile] = {}  # the archive that each had when it was last listed

    def folder(self, archive: SourceFile) -> Path:
        return self._root / archive.identity

    def items(self, archive: SourceFile) -> Items | None:
        return _index(self.folder(archive))

    def record(self, archive: SourceFile, items: Items) -> None:
        folder = self.folder(archive)
        (folder / "draft").write_text(json.dumps(items))
        (folder / "draft").rename(folder / INDEX)
        for name in ("journal", "archive"):
            (folder / name).unlink(missing_ok=True)

    def shrink(self, locations: Collection[str]) -> None:
        self.by_place = {key: archive for key, archive in self.by_place.items() if key in locations}
        named = set(map(self.folder, self.by_place.values()))
        for folder in self._root.glob("*"):
            if folder not in named or (items := _index(folder)) is None:
                shutil.rmtree(folder)
                continue
            texts = (item for path, item in items.items() if path == CONFIG or path.endswith(".py"))
            keep = {folder / INDEX, *(blob(folder, item) for item in texts if item.size <= LARGEST_TEXT)}
            for file in set(folder.iterdir()) - keep:
                file.unlink()


def _index(folder: Path) -> Items | None:
    if not (folder / INDEX).exists():
        return None
    return {path: Item(*item) for path, item in json.loads((folder / INDEX).read_text()).items()}
