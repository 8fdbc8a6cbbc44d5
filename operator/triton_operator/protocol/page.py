"""From an agent to the controller: a read-only page that says what the pod has."""

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT
from triton_operator.protocol.contents import Listing
from triton_operator.protocol.manifest import Layout

STATUS_PATH = "/v1/status"
SURVEY_PATH = "/v1/survey"
WARMUP_PATH = "/v1/warmup"  # /MODEL/FILE, only while that model is on trial
READY_PATH = "/ready"


class Problem(Record):
    """Why a part cannot be had."""

    reason: str
    message: str
    lasting: bool = True  # false for a fault of the environment, which may pass


class Progress(Record):
    doing: str  # such as "fetching version 2 of resnet"
    done: int  # bytes
    total: int  # 0 if it is not known


class Page(Record):
    format: int = FORMAT
    manifest: str = ""  # the digest of the manifest that it has read
    serial: int = 0  # the assignment that it has carried out
    boot: str = ""  # this run of Triton; empty until the first has been given its models
    layout: Layout = Layout()  # what is on the disk
    surveying: bool = False
    surveyed: str = ""  # the survey whose findings are at SURVEY_PATH
    fetched: int = 0  # bytes, for telling a slow download from a stuck one
    progress: Progress | None = None
    problems: dict[str, Problem] = Field(default_factory=dict)  # by part
    drifted: list[str] = Field(default_factory=list)  # parts whose source changed after they were pinned
    backend_died: bool = False  # a Python model's process; Triton is about to be started again
    secret: str | None = None  # a digest of what the pod gets from the resource's Secret


class Findings(Record):
    id: str
    listings: dict[str, Listing] = Field(default_factory=dict)
    problem: Problem | None = None
