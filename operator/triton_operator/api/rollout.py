"""`spec.rollout`: how a change reaches the pods."""

from typing import Literal

from pydantic import Field

from triton_operator.api.base import Duration, PodCount, SpecRecord, rule
from triton_operator.api.shadow import ShadowSpec

MAX_ROLLBACK_WINDOW = 10


class Step(SpecRecord):
    """One stage of a rollout in place."""

    pods: PodCount
    """How many pods serve the candidate in this step: a number, or a percentage rounded up. At least 1."""
    hold: Duration = "0s"
    """How long the rollout stays at this step. The checks are repeated meanwhile."""
    pause: bool = False
    """Stay at this step until `tritonctl rollout promote` is run."""


class Analysis(SpecRecord):
    """The limits within which a candidate must stay on real traffic."""

    max_error_rate: float = Field(0.01, ge=0, le=1)
    """By how much the candidate's share of failed requests may exceed the last good revision's."""
    max_latency_ratio: float = Field(1.5, gt=0)
    """The candidate's mean latency, at most, as a multiple of the last good revision's."""
    min_requests: int = Field(100, ge=1)
    """How many requests each side needs before a changed model is judged."""


class RolloutSpec(SpecRecord):
    """How a change reaches the pods."""

    model_config = rule(
        "!has(self.maxSurge) || !(string(self.maxSurge) in ['0', '0%'])"
        " || has(self.maxUnavailable) && !(string(self.maxUnavailable) in ['0', '0%'])",
        "with maxSurge 0 no pod could be replaced; set maxUnavailable to 1 or more",
    )

    strategy: Literal["Auto", "InPlace", "RollingUpdate"] = "Auto"
    """`Auto` changes models inside the running pods where that is safe, `InPlace` wherever it is possible,
    and `RollingUpdate` never."""
    max_surge: PodCount = 1
    """How many extra pods may run while pods are replaced."""
    max_unavailable: PodCount = 0
    """How many pods may be missing while pods are replaced. A bad change can cost that many."""
    shadow: ShadowSpec | None = None
    """Before the first step, try the candidate on copies of real requests, whose answers no client gets."""
    steps: list[Step] = Field(default_factory=list, max_length=20)
    """The stages of a change in place; the remaining pods follow the last. Without steps: one pod, then
    the rest."""
    analysis: Analysis | None = None
    """Compare the candidate with the last good revision in every step, on real traffic."""
    rollback_window: int = Field(0, ge=0, le=MAX_ROLLBACK_WINDOW)
    """Going back to one of this many earlier good revisions skips holds and pauses. Going back to any good revision
    skips the shadow trial and the analysis."""
    refresh_interval: Duration = "0s"
    """How often to list the sources again, and to roll out what has changed there, such as a new version under a
    `latest` policy. `0s` is never."""
    drain: Duration = "8s"
    """How long a terminating pod goes on serving. It is part of the pod template."""
    keep_old_version: Duration = "0s"
    """How long a replaced, lower version stays loaded for clients that ask for it by number."""
    progress_deadline: Duration = "10m"
    """How long a rollout may make no progress. Holds, pauses, image pulls, loads and active downloads do not count."""
    image_pull_timeout: Duration = "1h"
    """How long a new pod may take to pull its images. After that, `progressDeadline` applies."""
    load_timeout: Duration = "10m"
    """How long one model may take to load. After that, its pod is replaced."""
