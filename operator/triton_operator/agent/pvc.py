"""List pvc:// sources, which are paths on a PersistentVolumeClaim that the pod mounts."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from triton_operator.agent import errors
from triton_operator.agent.normalize import (
    FOLDER,
    MAX_ENTRIES,
    FileInfo,
    FileMap,
    check_count,
    is_ignored,
    is_version,
    normalize,
)
from triton_operator.api.uris import Uri


@contextmanager
def pvc_errors(uri: Uri) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        name = Path(error.filename).name
        raise errors.SourceNotFoundError(f"{uri}: {name} does not exist. Fix the URI, or upload it.") from None
    except PermissionError as error:
        fix = "Make it readable, or set runAsUser or supplementalGroups in server.podTemplate"
        name = Path(error.filename).name
        raise errors.SourceForbiddenError(f"{uri}: user {os.getuid()} may not read {name}. {fix}.") from None
    except OSError as error:
        raise errors.SourceUnreachableError(f"{uri}: {error.strerror}. Trying again.") from None


def _broken_link(uri: Uri, target: str) -> errors.SourceError:
    fix = "Run `git annex get`" if ".git/annex/" in target else "Remove the link, or add that file"
    return errors.SourceNotFoundError(f"{uri} is a link to {target!a}, which does not exist. {fix}.")


def file_info(file: Path) -> FileInfo:
    status = file.stat()
    return FileInfo(status.st_size, str(status.st_mtime_ns))


class PvcSource:
    """The mounted PVCs. Symlinks are followed, as a Hugging Face cache needs, but only inside their own PVC."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def path(self, uri: Uri) -> Path:
        real = Path(os.path.realpath(self._root / uri.top / uri.path))
        if not real.is_relative_to((self._root / uri.top).resolve()):
            raise errors.SourceUnreadableError(f"{uri} links to a path outside its PVC. Put the files on the PVC.")
        return real

    def list_files(self, uri: Uri, only: str | None) -> FileMap:
        with pvc_errors(uri):
            if (top := self.path(uri)).is_file():
                return {"": file_info(top)}
            return normalize(uri, self._walk(uri, "", (), only))

    def _walk(self, uri: Uri, path: str, parents: tuple[Path, ...], only: str | None) -> Iterator[tuple[str, FileInfo]]:
        if (real := self.path(uri.below(path))) in parents:
            raise errors.SourceUnreadableError(f"{uri}: {path} links to a folder that contains it. Remove the link.")
        with pvc_errors(uri.below(path)):
            if path and not real.exists() and (link := parents[-1] / Path(path).name).is_symlink():
                raise _broken_link(uri.below(path), str(link.readlink()))
            mode = real.stat().st_mode
        if stat.S_ISREG(mode):
            yield path, file_info(real)
        elif stat.S_ISDIR(mode):
            if path:
                yield f"{path}/", FOLDER
            with os.scandir(real) as children:
                names = sorted(child.name for child in islice(children, MAX_ENTRIES + 1))
            check_count(uri, len(names))
            for name in names:
                if only not in (None, name if is_version(name) else ""):
                    continue
                if name.encode(errors="replace").decode() != name:
                    raise errors.SourceUnreadableError(f"{uri}: the name {name!a} is not valid UTF-8. Rename it.")
                is_lock = name.startswith(".#") and not (real / name).exists()  # Emacs locks a file with a link.
                if not is_ignored(name) and not is_lock:
                    yield from self._walk(uri, f"{path}/{name}" if path else name, (*parents, real), None)
