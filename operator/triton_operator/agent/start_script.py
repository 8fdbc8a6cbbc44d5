"""The agent's side of Triton's start script.

The two exchange files, because model code could read the agent's credentials if the containers shared processes.
At every start the script writes a new boot id, and waits for a file of that name that lists the models to load.
While Triton runs, the script lists the processes of its Python models, and kills Triton when the agent asks for that.

Model code can put anything in the folder, at any moment. So the agent follows no link, opens nothing in a way that can
block, enters no subfolder, and writes only to files that it has just created.
"""

import os
import re
import secrets
import stat
from contextlib import suppress
from errno import ENOSPC
from itertools import islice
from pathlib import Path

from triton_operator.api import names

REQUEST = "request"
MAX_REMOVALS = 1000  # This bounds the time of one try to make room.
_KEPT_IF_SMALL = (REQUEST, "restart", "ended")  # The last two are a profile's.
_SMALL = 2**16  # This is one memory page, which is the least that a file takes, on any machine.


class StartScriptChannel:
    """The folder that the agent shares with the start script. Model code can write there too, so it is not trusted."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def boot_id(self) -> str:
        """Also remove a request that the script could not overwrite, because Triton would never start again."""
        if (mode := self._mode(REQUEST)) and not (stat.S_ISREG(mode) and mode & stat.S_IWUSR):
            with suppress(OSError):
                self._remove(REQUEST)
        boot = self._read(REQUEST, 64).strip()
        return boot if re.fullmatch(r"[0-9a-f-]{36}", boot) else ""

    def start_triton(self, boot: str, models: list[str]) -> None:
        try:
            self._write_once(boot, "".join(f"{model}\n" for model in models))
        except OSError as error:
            cause = f"Triton's container may have filled or changed {self._folder}. Delete the pod"
            raise OSError(error.errno, f"{error.strerror}: {cause}") from None

    def python_processes(self, boot: str) -> dict[str, bool]:
        """Return whether each is a zombie, by its process id."""
        entries = (re.fullmatch("([0-9]+)(Z?)", each) for each in self._read(f"{boot}{names.PROCESSES}", 2**16).split())
        return {entry[1]: bool(entry[2]) for entry in entries if entry}

    def is_ending(self, boot: str) -> bool:
        return self._is_file(f"{boot}{names.END}")

    def was_killed(self, boot: str) -> bool:
        """It was not if it had exited by itself, and the kubelet is only waiting to start it again."""
        return self._is_file(f"{boot}{names.KILLED}")

    def end_triton(self, boot: str, why: str) -> None:
        """The script prints `why` last, which makes it the container's termination message."""
        for text in (f"{why}\n", ""):  # An empty file fits even in a full folder.
            with suppress(OSError):
                self._write_once(f"{boot}{names.END}", text)

    def _mode(self, name: str) -> int:
        with suppress(OSError):
            return (self._folder / name).lstat().st_mode
        return 0

    def _is_file(self, name: str) -> bool:
        return stat.S_ISREG(self._mode(name))

    def _read(self, name: str, max_length: int) -> str:
        with suppress(OSError):
            descriptor = os.open(self._folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                if stat.S_ISREG(os.fstat(descriptor).st_mode):
                    return os.read(descriptor, max_length).decode(errors="replace")
            finally:
                os.close(descriptor)
        return ""

    def _write_once(self, name: str, text: str) -> None:
        if self._is_file(name):
            return
        try:
            self._replace(name, text)
        except OSError as error:
            if error.errno != ENOSPC:
                raise
            self._make_room()
            self._replace(name, text)

    def _replace(self, name: str, text: str) -> None:
        draft = self._unused_path()
        try:
            with draft.open("xb") as file:  # This fails on anything that exists, a link included.
                os.fchmod(file.fileno(), 0o644)  # The script may run as another user.
                file.write(text.encode(errors="replace"))
            if stat.S_ISDIR(self._mode(name)):
                self._remove(name)
            draft.rename(self._folder / name)
        finally:
            draft.unlink(missing_ok=True)

    def _remove(self, name: str) -> None:
        """A folder is only renamed, since deleting it could take any time."""
        try:
            (self._folder / name).unlink()
        except IsADirectoryError:
            (self._folder / name).rename(self._unused_path())

    def _make_room(self) -> None:
        """The agent writes only before Triton starts and when it must end, so no other file is needed any more."""
        with os.scandir(self._folder) as entries:
            for entry in islice(entries, MAX_REMOVALS):
                with suppress(OSError):
                    if entry.name not in _KEPT_IF_SMALL or entry.stat(follow_symlinks=False).st_blocks * 512 > _SMALL:
                        Path(entry.path).unlink()

    def _unused_path(self) -> Path:
        return self._folder / f"agent-{secrets.token_hex(8)}"
