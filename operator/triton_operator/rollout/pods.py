"""One pod, as Kubernetes, its agent and its server describe it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from triton_operator.api.status import Failure
from triton_operator.protocol.agent_status import AgentStatus, ListingResult
from triton_operator.protocol.manifest import Assignment, Layout, ModelFolder
from triton_operator.protocol.server_state import ServerState, difference


@dataclass(frozen=True)
class Trouble:
    """Why a pod cannot run."""

    failure: Failure
    patience: float | None  # how long a rollout waits for it to pass; None is until the deadline


@dataclass(frozen=True)
class Outcome:
    """How a load, a trial or a round of checks ended."""

    serial: int  # the assignment that it was for
    at: float
    failure: Failure | None = None


@dataclass(frozen=True)
class Work:
    """What this leader knows of its own calls to this run of Triton. Losing it costs a repeated load."""

    loading: bool = False
    checking: bool = False
    unsure: bool | None = False  # a load that nobody is waiting for may be running; None: ask the server
    hung: bool = False
    loaded: Mapping[str, str] = field(default_factory=dict)  # model -> the folder last loaded from
    outcome: Outcome | None = None
    checked: Outcome | None = None

    @staticmethod
    def on_meeting(page: AgentStatus, assignment: Assignment, *, mid_rollout: bool) -> "Work":
        """A load cannot be cancelled, so one that an earlier leader may have begun is repeated."""
        loaded = {folder.name: folder.id for folder in page.layout.folders}
        if not assignment.layout or assignment.boot != page.boot:
            return Work(loaded=loaded)
        if page.serial != assignment.serial:
            return Work()  # loads wait for the agent, so none has begun, and the disk is about to change
        return Work(unsure=True) if mid_rollout else Work(unsure=None, loaded=loaded)


@dataclass(frozen=True)
class Pod:
    name: str
    template: str
    ready: bool = False
    leaving_since: float | None = None
    agent_since: float | None = None  # when its container started
    trouble: Trouble | None = None
    last_exit: Failure | None = None
    assignment: Assignment = field(default_factory=Assignment)
    page: AgentStatus | None = None  # None if the agent did not answer
    findings: ListingResult | None = None
    served: ServerState | None = None  # None if Triton did not answer
    work: Work = field(default_factory=Work)

    @property
    def live(self) -> bool:
        return bool(self.page and self.page.boot and self.served)

    @property
    def expected(self) -> bool:
        """Whether a rollout waits for it. One that has yet to start will start on last good by itself."""
        return self.trouble is None and (self.ready or bool(self.page and self.page.boot))

    @property
    def disk(self) -> Layout:
        return self.page.layout if self.page else Layout()

    @property
    def heard(self) -> bool:
        return self.page is not None and self.page.serial == self.assignment.serial

    @property
    def restarted(self) -> bool:
        """Whether Triton has started again since the pod was given a layout."""
        return bool(self.page and self.page.boot and self.assignment.boot not in ("", self.page.boot))

    @property
    def unsure(self) -> bool:
        """Between rollouts a load is rare, so a new leader repeats only one whose effect is still missing."""
        if self.work.unsure is None:
            return any(self.work.loaded.get(f.name) == f.id and self.differs(f) for f in self.disk.folders)
        return self.work.unsure

    @property
    def busy(self) -> bool:
        """Whether Triton may be reading the disk."""
        return self.work.loading or self.unsure or self.work.hung

    @property
    def outcome(self) -> Outcome | None:
        return self._current(self.work.outcome)

    @property
    def checked(self) -> Outcome | None:
        return self._current(self.work.checked)

    def _current(self, outcome: Outcome | None) -> Outcome | None:
        return outcome if outcome and outcome.serial == self.assignment.serial else None

    def differs(self, folder: ModelFolder) -> bool:
        return self.served is None or bool(difference(folder, self.served.models.get(folder.name, {})))

    def to_load(self) -> list[ModelFolder]:
        """Some changes cannot be read back, such as a count left to Triton, so new folders count too."""
        return [f for f in self.disk.folders if self.differs(f) or self.work.loaded.get(f.name) != f.id]

    def to_unload(self) -> list[str]:
        return [name for name in (self.served.models if self.served else ()) if not self.disk.folder(name)]

    def serves_but_for_counts(self, layout: Layout) -> bool:
        served = self.served.models if self.served else {}
        alike = (not difference(f.replace(instances=[]), served.get(f.name, {})) for f in layout.folders)
        return len(served) == len(layout.folders) and all(alike)

    def serves(self, layout: Layout) -> bool:
        """Whether the pod has come to rest on the layout."""
        if self.busy or not (self.live and self.heard) or self.disk.id != layout.id or self.to_unload():
            return False
        if self.outcome and self.outcome.failure:
            # A failed load left whatever was serving in place, and that may be just what is wanted.
            return not any(map(self.differs, layout.folders))
        return not self.to_load()
