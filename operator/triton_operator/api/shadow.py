"""`spec.rollout.shadow`, and its part of the status. The status has counts, and nothing of a request or an answer."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from triton_operator.api.base import Duration, SchemaRecord, SpecRecord
from triton_operator.api.checks import K_RULE, MAX_NAME_LENGTH, Metric
from triton_operator.api.models import MAX_MODELS

MAX_OUTPUTS = 32  # that are named, or counted, for one model
THRESHOLD_RULE = "threshold needs a metric; add one, or set tolerance instead"

_Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
_Count = Annotated[int, Field(ge=0, le=2**53)]

DifferenceKind = Literal["error", "timeout", "missing", "extra", "type", "rank", "shape", "nan", "infinity", "values"]
SkipCause = Literal["refused", "busy", "size", "sharedMemory", "sequence", "streaming", "generate", "lost"]


class Compare(SpecRecord):
    """How the values of one model's answers are compared with the serving revision's."""

    model_config = ConfigDict(
        json_schema_extra={
            "x-kubernetes-validations": [
                {"rule": "has(self.k) == (has(self.metric) && self.metric == 'topK')", "message": K_RULE},
                {"rule": "!has(self.threshold) || has(self.metric)", "message": THRESHOLD_RULE},
            ]
        }
    )

    outputs: list[_Name] = Field(default_factory=list, max_length=MAX_OUTPUTS)
    """The outputs to compare. The default is all of them."""
    metric: Metric | None = None
    """How each row is compared: by cosine similarity, or by where its `k` highest values are. Without this, every
    value must be within the tolerance."""
    k: int | None = Field(None, ge=1)
    """For topK: how many of a row's highest values are compared, in any order."""
    threshold: float | None = Field(None, gt=0, le=1)
    """The lowest cosine similarity that agrees, by default 0.99, or the lowest share of the top k that must be the
    same, by default 1."""
    tolerance: float = Field(0.00001, ge=0)
    """Without a metric, how far a floating-point value may be off: absolutely up to 1, in proportion above it."""
    min_agreement: float = Field(1, gt=0, le=1)
    """The share of the answers in which each output must agree."""


class ShadowSpec(SpecRecord):
    """How a candidate is tried on copies of real requests, before any client gets its answers."""

    requests: int = Field(200, ge=1, le=1_000_000)
    """How many requests are compared for each changed model."""
    timeout: Duration = "10m"
    """How long that may take. Then the rollout pauses, until enough requests have come or it is promoted."""
    compare: dict[str, Compare] = Field(default_factory=dict, max_length=MAX_MODELS)
    """Also compare values, by model. Without this, a candidate that only gives other values passes."""
    exclude: list[_Name] = Field(default_factory=list, max_length=MAX_MODELS)
    """Models that must get no copies, such as those with side effects. The models that call them get none either."""


class Difference(SchemaRecord):
    """One way in which the candidate's answers differed from the serving revision's."""

    kind: DifferenceKind
    """How they differed."""
    output: str = Field("", max_length=MAX_NAME_LENGTH)
    """In which output. An error and a timeout have none."""
    answers: _Count
    """How many did."""


class ShadowCounts(SchemaRecord):
    """What became of the requests for one model."""

    seen: _Count = 0
    """The requests that passed through the proxy."""
    compared: _Count = 0
    """Those that the candidate was judged on."""
    answered: _Count = 0
    """Of those, the ones that both revisions answered without an error."""
    differed: _Count = 0
    """Of the compared ones, those with any difference."""
    differences: list[Difference] = Field(default_factory=list, max_length=2 * MAX_OUTPUTS)
    """How they differed."""
    values_compared: dict[str, _Count] = Field(default_factory=dict, max_length=MAX_OUTPUTS)
    """Under `compare`, in how many answers each output's values were compared."""
    skipped: dict[str, _Count] = Field(default_factory=dict, max_length=MAX_OUTPUTS)
    """The requests that could not be compared, by cause."""
    serving_milliseconds: float = Field(0, ge=0, allow_inf_nan=False)
    """The serving revision's mean latency, on the requests that both answered."""
    candidate_milliseconds: float = Field(0, ge=0, allow_inf_nan=False)
    """The candidate's, on the same requests."""


class ShadowOutcome(StrEnum):
    """Only a candidate that has passed was compared in full."""

    RUNNING = "Running"
    PASSED = "Passed"
    FAILED = "Failed"
    PROMOTED = "Promoted"
    SKIPPED = "Skipped"


class ShadowState(SchemaRecord):
    """The evidence of the latest rollout's shadow trial."""

    revision: str
    """The candidate."""
    outcome: ShadowOutcome = ShadowOutcome.RUNNING
    """How the trial has ended."""
    message: str = ""
    """The evidence in words, and what was not compared."""
    id: str = ""
    """A digest of the pod and the settings that the counts are for."""
    models: dict[str, ShadowCounts] = Field(default_factory=dict)
    """The counts, by the model that the clients asked for."""
