"""The agent's side of Triton's start script.

The two exchange files, because model code could read the agent's credentials if the containers shared processes.
At every start the script writes a new boot id, and waits for a file of that name that lists the models to load.

The script also lists Triton's zombie children, since a zombie is the only sign that a Python model's process has
died: Triton still calls the model ready, and fails every request to that instance. A reload does not help, because
if the process died in a request, the old copy never unloads. So the agent has the script restart Triton.
"""

import logging
import re
from contextlib import suppress
from pathlib import Path

from triton_operator.api import names

log = logging.getLogger(__name__)

DEAD_AFTER = 3.0  # A process that exits normally, or fails to load, is also a zombie for a moment.
UNREADY_AFTER = 6.0  # After this many seconds of failed probes, the pod has left its Service.


class StartScriptChannel:
    """The folder that the agent shares with the start script. Model code can write there too, so it is not trusted."""

    def __init__(self, folder: Path, drain: float) -> None:
        self._folder, self._drain = folder, drain
        self._zombie_since: dict[tuple[str, str], float] = {}

    def boot_id(self) -> str:
        boot = self._read("request", 64).strip()
        return boot if re.fullmatch(r"[0-9a-f-]{36}", boot) else ""

    def start_triton(self, boot: str, models: list[str]) -> None:
        if not (self._folder / boot).exists():
            (draft := self._folder / "answer").write_text("".join(f"{model}\n" for model in models))
            draft.rename(self._folder / boot)

    def check_backends(self, boot: str, now: float, *, in_trial: bool) -> bool:
        """Return whether a Python process has died, and if so, restart Triton once the pod has drained."""
        # In a trial the zombie may be the candidate's, which must not disturb the models that are serving.
        zombies = [] if in_trial or not boot else self._read(f"{boot}{names.ZOMBIES}", 4096).split()
        self._zombie_since = {(boot, pid): self._zombie_since.get((boot, pid), now) for pid in zombies}
        dead_for = now - min(self._zombie_since.values(), default=now)
        if dead_for >= DEAD_AFTER + UNREADY_AFTER + self._drain:
            with suppress(OSError):  # The file may exist already.
                (self._folder / f"{boot}{names.END}").touch(exist_ok=False)
                log.warning("A Python model's process has died; restarting Triton")
        return dead_for >= DEAD_AFTER

    def _read(self, name: str, max_length: int) -> str:
        with suppress(OSError), (self._folder / name).open(errors="replace") as file:
            return file.read(max_length)
        return ""
