"""One job beside the agent's loop: how far it is, and whether it is still wanted."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from triton_operator.protocol.agent_status import FetchProgress


class UnwantedError(Exception):
    """The orders changed while the errand ran."""


@dataclass
class Errand:
    queries: Mapping[str, str] = field(default_factory=dict, repr=False)
    cancelled: bool = False
    progress: FetchProgress | None = None
    # The most bytes that each step has had, over all tries: doing the same again is no progress.
    furthest: dict[str, int] = field(default_factory=dict)

    def check(self, _done: int = 0) -> None:
        if self.cancelled:
            raise UnwantedError

    def advance(self, activity: str, total: int, done: int) -> None:
        self.check()
        self.progress = FetchProgress(activity=activity, done=done, total=total)
        if done > self.furthest.get(activity, 0):
            self.furthest = self.furthest | {activity: done}
