"""The agent's side of Triton's start script.

The two exchange files, because model code could read the agent's credentials if the containers shared processes.
At every start the script writes a new boot id, and waits for a file of that name that lists the models to load.
While Triton runs, the script lists the processes of its Python models, and kills Triton when the agent asks for that.
"""

import re
from contextlib import suppress
from pathlib import Path

from triton_operator.api import names


class StartScriptChannel:
    """The folder that the agent shares with the start script. Model code can write there too, so it is not trusted."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def boot_id(self) -> str:
        boot = self._read("request", 64).strip()
        return boot if re.fullmatch(r"[0-9a-f-]{36}", boot) else ""

    def start_triton(self, boot: str, models: list[str]) -> None:
        if not (self._folder / boot).exists():
            (draft := self._folder / "answer").write_text("".join(f"{model}\n" for model in models))
            draft.rename(self._folder / boot)

    def python_processes(self, boot: str) -> dict[str, bool]:
        """Return whether each is a zombie, by its process id."""
        entries = self._read(f"{boot}{names.PROCESSES}", 2**16).split()
        return {entry.removesuffix("Z"): entry.endswith("Z") for entry in entries}

    def is_ending(self, boot: str) -> bool:
        return (self._folder / f"{boot}{names.END}").exists()

    def was_killed(self, boot: str) -> bool:
        """It was not if it had exited by itself, and the kubelet is only waiting to start it again."""
        return (self._folder / f"{boot}{names.KILLED}").exists()

    def end_triton(self, boot: str, why: str) -> None:
        """The script prints `why` last, which makes it the container's termination message."""
        with suppress(OSError), (self._folder / f"{boot}{names.END}").open("x") as file:
            file.write(f"{why}\n")

    def _read(self, name: str, max_length: int) -> str:
        with suppress(OSError), (self._folder / name).open(errors="replace") as file:
            return file.read(max_length)
        return ""
