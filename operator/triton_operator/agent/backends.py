"""Have Triton started again when a Python model's process has died.

Triton goes on calling such a model ready, and fails each request to that instance. A reload is no mend: if the
process died in a request, the old copy of the model never unloads. Triton does not collect the process, so a zombie
is the sign. The agent must not share Triton's processes, since models could then read its keys, so the start script
names the zombies in one file, and ends Triton when the agent makes another.
"""

import logging
from contextlib import suppress
from pathlib import Path

from triton_operator.api import names

log = logging.getLogger(__name__)

SURE_AFTER = 3.0  # a process that ends in good order, or fails to load, is a zombie for a moment too
UNREADY_AFTER = 6.0  # so many failed probes later, the pod has left its Service


class Backends:
    def __init__(self, start: Path, drain: float) -> None:
        self._start, self._drain = start, drain
        self._since: dict[tuple[str, str], float] = {}

    def have_died(self, boot: str, now: float, *, on_trial: bool) -> bool:
        """During a trial it may be the hidden candidate's, which must not cost the serving models anything."""
        zombies = [] if on_trial or not boot else self._zombies(boot)
        self._since = {(boot, pid): self._since.get((boot, pid), now) for pid in zombies}
        dead_for = now - min(self._since.values(), default=now)
        if dead_for >= SURE_AFTER + UNREADY_AFTER + self._drain:
            with suppress(OSError):  # also if it is there already
                (self._start / f"{boot}{names.END}").touch(exist_ok=False)
                log.warning("A Python model's process has died, so Triton is started again")
        return dead_for >= SURE_AFTER

    def _zombies(self, boot: str) -> list[str]:
        try:
            with (self._start / f"{boot}{names.ZOMBIES}").open(errors="replace") as file:
                return file.read(4096).split()
        except OSError:
            return []
