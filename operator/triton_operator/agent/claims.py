"""pvc://, which is a path in a claim that the pod mounts."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from triton_operator.agent.errors import ForbiddenError, NotFoundError, UnreachableError, UnreadableError
from triton_operator.agent.tidying import FOLDER, Item, Items, is_litter, is_version, tidy
from triton_operator.api.uris import Uri


@contextmanager
def reading(uri: Uri) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        name = Path(error.filename).name
        raise NotFoundError(f"{uri}: {name} does not exist. Mend the URI, or upload it.") from None
    except PermissionError as error:
        mend = "Make it readable, or set runAsUser or supplementalGroups in server.podTemplate"
        name = Path(error.filename).name
        raise ForbiddenError(f"{uri}: user {os.getuid()} may not read {name}. {mend}.") from None
    except OSError as error:
        raise UnreachableError(f"{uri}: {error.strerror}. Trying again.") from None


def item_of(file: Path) -> Item:
    status = file.stat()
    return Item(status.st_size, str(status.st_mtime_ns))


class Claims:
    def __init__(self, root: Path) -> None:
        self._root = root

    def path(self, uri: Uri) -> Path:
        """Links are followed, as a Hugging Face cache needs, but only inside the claim."""
        real = Path(os.path.realpath(self._root / uri.top / uri.path))
        if not real.is_relative_to((self._root / uri.top).resolve()):
            raise UnreadableError(f"{uri} is a link out of the claim. Put the files there.")
        return real

    def items(self, uri: Uri, artifact: str | None) -> Items:
        """With `artifact`, without the other parts of a model's folder."""
        with reading(uri):
            if (top := self.path(uri)).is_file():
                return {"": item_of(top)}
            return tidy(uri, self._walk(uri, "", (), artifact))

    def _walk(
        self, uri: Uri, below: str, above: tuple[Path, ...], artifact: str | None = None
    ) -> Iterator[tuple[str, Item]]:
        if (real := self.path(uri.below(below))) in above:
            raise UnreadableError(f"{uri}: {below} is a link back to itself. Remove it.")
        with reading(uri.below(below)):
            mode = real.stat().st_mode
        if stat.S_ISREG(mode):
            yield below, item_of(real)
        elif stat.S_ISDIR(mode):
            if below:
                yield f"{below}/", FOLDER
            for name in sorted(child.name for child in real.iterdir()):
                if artifact not in (None, name if is_version(name) else ""):
                    continue
                if name.encode(errors="replace").decode() != name:
                    raise UnreadableError(f"{uri}: the name {name!a} is not text. Rename it.")
                if not is_litter(name):
                    yield from self._walk(uri, f"{below}/{name}" if below else name, (*above, real))
