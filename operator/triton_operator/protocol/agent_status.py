"""From an agent to the controller: a read-only page that says what the pod has."""

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT
from triton_operator.protocol.contents import Listing
from triton_operator.protocol.manifest import Layout

STATUS_PATH = "/v1/status"
LISTING_PATH = "/v1/survey"
WARMUP_PATH = "/v1/warmup"  # /MODEL/FILE, only while that model is on trial
READY_PATH = "/ready"


class FetchFailure(Record):
    """Why a part cannot be had."""

    reason: str
    message: str
    permanent: bool = Field(True, alias="lasting")  # false for a fault of the environment, which may pass


class FetchProgress(Record):
    activity: str = Field(alias="doing")  # such as "fetching version 2 of resnet"
    done: int  # bytes
    total: int  # 0 if it is not known


class AgentStatus(Record):
    format: int = FORMAT
    manifest: str = ""  # the digest of the manifest that it has read
    serial: int = 0  # the assignment that it has carried out
    boot: str = ""  # this run of Triton; empty until the first has been given its models
    layout: Layout = Layout()  # what is on the disk
    is_listing: bool = Field(False, alias="surveying")
    listed_request: str = Field("", alias="surveyed")  # the survey whose findings are at SURVEY_PATH
    fetched: int = 0  # bytes, for telling a slow download from a stuck one
    progress: FetchProgress | None = None
    failures: dict[str, FetchFailure] = Field(default_factory=dict, alias="problems")  # by part
    drifted: list[str] = Field(default_factory=list)  # parts whose source changed after they were pinned
    backend_died: bool = False  # a Python model's process; Triton is about to be started again
    secret: str | None = None  # a digest of what the pod gets from the resource's Secret


class ListingResult(Record):
    id: str
    listings: dict[str, Listing] = Field(default_factory=dict)
    failure: FetchFailure | None = Field(None, alias="problem")
