"""One pod, as Kubernetes, its agent and its server describe it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from triton_operator.api import names
from triton_operator.api.status import Failure
from triton_operator.protocol.agent_status import (
    PYTHON_PROCESS_DIED,
    AgentStatus,
    ListingResult,
    ServerFault,
    SharingStatus,
)
from triton_operator.protocol.connections import Connections
from triton_operator.protocol.manifest import Assignment, Layout, ModelFolder
from triton_operator.protocol.server_state import ServerState, difference


class PodFailure(Failure):
    """Why a pod cannot run."""

    timeout: float | None = None  # how long a rollout waits; None is until its deadline


@dataclass(frozen=True)
class CallResult:
    """How a load, a trial or a round of checks ended."""

    serial: int  # of the assignment that it was for
    at: float
    failure: Failure | None = None


@dataclass(frozen=True)
class LoadState:
    """What this leader knows of its own calls to this run of Triton. Losing it costs a repeated load."""

    loading: bool = False
    load_began: float = 0.0
    checking: bool = False
    load_may_be_running: bool | None = False  # with nobody waiting for it; None leaves that to the server's state
    hung: bool = False
    loaded: Mapping[str, str] = field(default_factory=dict)  # model -> the id of the folder last loaded from
    last_load: CallResult | None = None
    last_check: CallResult | None = None
    progressed_at: float = 0.0  # when a download last got further, or a load ended that was not a retry
    silent_since: float | None = None  # the agent has answered since then, and Triton has not
    unloading: Mapping[tuple[str, str], float] = field(default_factory=dict)  # since when, by model and version
    decoupled: frozenset[str] = frozenset()  # the models that Triton has called decoupled


@dataclass(frozen=True)
class Pod:
    """Everything that was observed about one server pod."""

    name: str
    template: str
    revision: str = ""  # as its label says
    address: str = ""
    ready: bool = False
    was_ready: bool = False  # earlier in this run of Triton's container
    unready_cause: str = ""  # in the kubelet's words
    terminating_since: float | None = None
    on_lost_node: bool = False
    pulling_since: float | None = None  # an image
    agent_started_at: float | None = None
    failure: PodFailure | None = None
    failing_since: float = 0.0  # since when this leader has seen a failure with that reason
    last_exit: Failure | None = None  # of Triton's container
    assignment: Assignment = field(default_factory=Assignment)
    agent: AgentStatus | None = None  # None if the agent did not answer
    listing_result: ListingResult | None = None
    server: ServerState | None = None  # None if Triton did not answer, or is still starting
    calls: LoadState = field(default_factory=LoadState)
    connections: Connections | None = None  # read only under scaleToZero

    @property
    def responsive(self) -> bool:
        """Whether both the agent and Triton answered."""
        return bool(self.agent and self.agent.boot and self.server)

    @property
    def started(self) -> bool:
        """Whether a rollout waits for it. Any other pod starts on the last good revision, and catches up later."""
        return self.failure is None and self.fault is None and (self.ready or self.responsive)

    @property
    def fault(self) -> ServerFault | None:
        """Why the agent is about to restart Triton."""
        if self.agent and self.agent.backend_died:
            return PYTHON_PROCESS_DIED
        return self.agent.health.fault if self.agent else None

    @property
    def hung(self) -> bool:
        """Whether Triton is in a call that will never end."""
        return self.calls.hung or bool(self.agent and self.agent.health.load_died)

    @property
    def stuck_for(self) -> Mapping[str, int]:
        return self.agent.health.stuck_for if self.agent else {}

    @property
    def sharing(self) -> SharingStatus | None:
        return self.agent.sharing if self.agent else None

    @property
    def is_waiting_for_files(self) -> bool:
        """Whether it lacks an artifact, or has yet to hash one, and reports neither a download nor a failure."""
        agent, sharing = self.agent, self.sharing
        return bool(agent and sharing and sharing.missing and not (agent.progress or agent.failures))

    @property
    def run(self) -> str:
        """Names the run of Triton that has the pod's assignment."""
        return f"{self.name}/{self.assignment.boot}"

    @property
    def disk(self) -> Layout:
        return self.agent.layout if self.agent else Layout()

    @property
    def acknowledged(self) -> bool:
        """Whether the agent has carried out the pod's assignment."""
        return self.agent is not None and self.agent.serial == self.assignment.serial

    @property
    def takes_orders(self) -> bool:
        """Whether its agent takes direct orders. An older one gets them only through its volume."""
        return self.agent is not None and self.agent.order is not None

    @property
    def restarted(self) -> bool:
        """Whether Triton has started again since the pod was given a layout."""
        return bool(self.agent and self.agent.boot and self.assignment.boot not in ("", self.agent.boot))

    @property
    def load_may_be_running(self) -> bool:
        """Between rollouts a load is rare, so a new leader repeats only one whose effect is still missing."""
        if self.calls.load_may_be_running is None:
            return any(self.calls.loaded.get(f.name) == f.id and self.differs(f) for f in self.disk.folders)
        return self.calls.load_may_be_running

    @property
    def busy(self) -> bool:
        """Whether Triton may be reading the disk."""
        return self.calls.loading or self.load_may_be_running or self.hung

    @property
    def load_result(self) -> CallResult | None:
        return self._for_assignment(self.calls.last_load)

    @property
    def check_result(self) -> CallResult | None:
        return self._for_assignment(self.calls.last_check)

    def _for_assignment(self, result: CallResult | None) -> CallResult | None:
        return result if result and result.serial == self.assignment.serial else None

    def differs(self, folder: ModelFolder) -> bool:
        return self.server is None or bool(difference(folder, self.server.models.get(folder.name, {})))

    def to_load(self) -> list[ModelFolder]:
        """Some changes cannot be read back, such as a count left to Triton, so new folders count too."""
        return [f for f in self.disk.folders if self.differs(f) or self.calls.loaded.get(f.name) != f.id]

    def to_unload(self) -> list[str]:
        return [name for name in (self.server.models if self.server else ()) if not self.disk.folder(name)]

    def left_on_trial(self) -> list[str]:
        """The hidden models that are still loaded after their trial."""
        served = self.server.models if self.server else {}
        return [n for n in self.to_unload() if any(each.marker.endswith(names.ON_TRIAL) for each in served[n].values())]

    def serves_ignoring_counts(self, layout: Layout) -> bool:
        def is_served(folder: ModelFolder) -> bool:
            markers, versions = (folder.marker, folder.marker + names.RELOADED), served.get(folder.name, {})
            return sorted(versions) == folder.versions and all(each.marker in markers for each in versions.values())

        served = self.server.models if self.server else {}
        return len(served) == len(layout.folders) and all(map(is_served, layout.folders))

    def serves(self, layout: Layout) -> bool:
        """Whether Triton serves exactly the layout, and nothing is left to do."""
        if self.busy or not (self.responsive and self.acknowledged) or self.disk.id != layout.id or self.to_unload():
            return False
        if self.load_result and self.load_result.failure:
            # A failed load left whatever was serving in place, and that may be just what is wanted.
            return not any(map(self.differs, layout.folders))
        return not self.to_load()
