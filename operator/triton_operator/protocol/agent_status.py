"""From an agent to the controller: the status endpoint, which lists what is on the pod's disk."""

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT
from triton_operator.protocol.contents import Listing
from triton_operator.protocol.manifest import Assignment, Layout

STATUS_PATH = "/v1/status"
LISTING_PATH = "/v1/survey"
WARMUP_PATH = "/v1/warmup"  # /MODEL/FILE, only during that model's trial
READY_PATH = "/ready"

# Why an agent restarts Triton.
BACKEND_DIED = "BackendDied"
UNRESPONSIVE = "Unresponsive"
MODEL_STUCK = "ModelStuck"


class FetchFailure(Record):
    """The reason why an artifact cannot be fetched, or a source cannot be listed."""

    reason: str
    message: str
    permanent: bool = Field(True, alias="lasting")  # false if the cause may go away by itself


class FetchProgress(Record):
    """How far the agent's current download, copy or unpacking has got."""

    activity: str = Field(alias="doing")  # such as "fetching version 2 of resnet"
    done: int  # bytes
    total: int  # 0 if it is not known


class ServerFault(Record):
    """A reason to restart Triton."""

    reason: str
    cause: str


PYTHON_PROCESS_DIED = ServerFault(reason=BACKEND_DIED, cause="a Python model's process died")


class ServerHealth(Record):
    """What the watchdog has found about one run of Triton."""

    boot: str = ""
    fault: ServerFault | None = None  # the pod is leaving its Service, and then Triton is restarted
    load_died: bool = False  # a candidate's Python process has died, so its load or unload never ends
    stuck_for: dict[str, int] = Field(default_factory=dict)  # by model: seconds with requests waiting, none finished
    is_idle: bool = False  # its counters have shown no request for a while


class SharingStatus(Record):
    """What an agent can give to its siblings, and what it wants from them."""

    siblings: str = ""  # a digest of the Siblings that it has read
    checksums: dict[str, str] = Field(default_factory=dict)  # artifact id -> the digest of its ChecksumList
    missing: list[str] = Field(default_factory=list)  # artifacts that it needs, and that a sibling could give it


class AgentStatus(Record):
    """The body of the agent's status endpoint."""

    format: int = FORMAT
    manifest: str = ""  # the digest of the manifest that it has read
    serial: int = 0  # the assignment that it has carried out
    boot: str = ""  # this run of Triton; empty until the first has been given its models
    layout: Layout = Layout()  # what is on the disk
    is_listing: bool = Field(False, alias="surveying")
    listed_request: str = Field("", alias="surveyed")  # the request whose result is at LISTING_PATH
    fetched: int = 0  # bytes, for telling a slow download from a stuck one
    progress: FetchProgress | None = None
    failures: dict[str, FetchFailure] = Field(default_factory=dict, alias="problems")  # by artifact id
    drifted: list[str] = Field(default_factory=list)  # artifacts whose source changed after they were pinned
    starting: bool = False  # the agent is still loading models for this run of Triton
    health: ServerHealth = ServerHealth()
    backend_died: bool = False  # all that an agent without a watchdog says about health
    restarts: list[ServerFault] = Field(default_factory=list)  # the causes of the latest restarts
    restart_count: int = 0
    secret: str | None = None  # a digest of what the pod gets from the resource's Secret
    sharing: SharingStatus | None = None  # An older agent neither serves files nor asks siblings for them.
    order: int | None = None  # the number of the assignment that it follows; None if it takes no direct orders

    def has_carried_out(self, assignment: Assignment) -> bool:
        return (self.serial, self.manifest, self.is_listing) == (assignment.serial, assignment.manifest, False)


class ListingResult(Record):
    """An agent's answer to a ListingRequest: a listing for each location, or a failure."""

    id: str
    listings: dict[str, Listing] = Field(default_factory=dict)
    failure: FetchFailure | None = Field(None, alias="problem")
