"""Keep what a listing had to download, so that the fetch that follows does not read it from the source again."""

import shutil
from pathlib import Path

from triton_operator.agent.remote.base import RawListing
from triton_operator.protocol.contents import SourceFile


class ListedFiles:
    """The code and the small files that a listing read, and the bodies of URLs that cannot be listed without them."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._paths: dict[str, Path] = {}  # by SourceFile.identity
        self.by_url: dict[str, RawListing] = {}  # This has the listings that came with a body, by location.

    def draft(self) -> Path:
        """Return an unused path, from which `add` can take a file."""
        self._root.mkdir(exist_ok=True)
        (path := self._root / "draft").unlink(missing_ok=True)
        return path

    def add(self, file: SourceFile, verified: Path) -> Path:
        self._root.mkdir(exist_ok=True)
        self._paths[file.identity] = verified.rename(self._root / file.identity)
        return self._paths[file.identity]

    def path(self, file: SourceFile) -> Path | None:
        return self._paths.get(file.identity)

    def take(self, file: SourceFile, target: Path) -> bool:
        """Move the file to `target` if it is here."""
        return bool((path := self._paths.pop(file.identity, None)) and path.rename(target))

    def clear(self) -> None:
        self._paths, self.by_url = {}, {}
        shutil.rmtree(self._root, ignore_errors=True)
