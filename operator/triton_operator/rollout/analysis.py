"""Compare the candidate's pods with the others over the same time, by Triton's own counters.

Those counters miss error responses and rejected requests, which is why checks are repeated as well.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from triton_operator.api.rollout import Analysis
from triton_operator.api.status import Counters, Failure
from triton_operator.rollout.pods import Pod

EARLY_FACTOR = 2  # during a hold, a cold start must not count as slowness: only twice the limit fails
MAX_COUNTERS = 128  # for each side


@dataclass(frozen=True)
class Sample:
    """The requests that some pods served for one model over some time."""

    successes: int = 0
    failures: int = 0
    nanoseconds: int = 0

    @property
    def requests(self) -> int:
        return self.successes + self.failures

    @property
    def error_rate(self) -> float:
        return self.failures / max(self.requests, 1)

    @property
    def milliseconds(self) -> float:
        return self.nanoseconds / max(self.successes, 1) / 1e6


@dataclass(frozen=True)
class TooFewRequests:
    """The result of an analysis that cannot decide yet."""

    message: str


def measured(pods: Sequence[Pod], models: Sequence[str]) -> Sequence[Pod]:
    """The counters are stored in the status, so in a large resource some pods stand for all on their side."""
    return sorted(pods, key=lambda pod: (not pod.ready, pod.name))[: max(1, MAX_COUNTERS // max(len(models), 1))]


def counters(pods: Iterable[Pod], models: Sequence[str]) -> list[Counters]:
    return [
        Counters(
            pod=pod.name,
            model=model,
            successes=sum(version.successes for version in versions.values()),
            failures=sum(version.failures for version in versions.values()),
            nanoseconds=min(sum(version.nanoseconds for version in versions.values()), 2**63 - 1),
        )
        for pod in pods
        for model in models
        if pod.server and (versions := pod.server.models.get(model))
    ]


def sample(model: str, now: Iterable[Counters], then: Iterable[Counters] = ()) -> Sample:
    """What the pods have served since `then`. Counters that have gone down were reset by a load."""
    earlier = {each.pod: each for each in then if each.model == model}
    successes = failures = nanoseconds = 0
    for each in (each for each in now if each.model == model):
        old = earlier.get(each.pod)
        if old is None or old.successes > each.successes or old.failures > each.failures:
            old = Counters(pod=each.pod, model=model)
        successes += each.successes - old.successes
        failures += each.failures - old.failures
        nanoseconds += each.nanoseconds - old.nanoseconds
    return Sample(successes, failures, nanoseconds)


def evaluate(
    model: str, limits: Analysis, candidate: Sample, references: Sequence[Sample], *, checks: int, hold_is_over: bool
) -> Failure | TooFewRequests | None:
    """The first of the `references` with enough requests is used. A new model has none, and needs none.

    With too few in all of them, a candidate cannot pass; but it can still fail on its errors.
    """
    needed = limits.min_requests
    if (seen := max(0, candidate.requests - checks)) < needed:
        return TooFewRequests(f"{model} has had {seen} of the {needed} requests that analysis needs")
    fullest = max(references, key=lambda each: each.requests, default=Sample())
    reference = next((each for each in references if each.requests >= needed), fullest)
    if candidate.error_rate - reference.error_rate > limits.max_error_rate:
        message = (
            f"{model} failed {candidate.failures} of {candidate.requests} requests"
            f" ({candidate.error_rate:.1%}), against {reference.error_rate:.1%} on the last good revision;"
            f" maxErrorRate is {limits.max_error_rate:g}. See Triton's log for the errors."
        )
        return Failure(reason="ErrorRateTooHigh", message=message)
    if references and (reference.requests < needed or not reference.successes):
        return TooFewRequests(f"the last good revision of {model} has had too few requests to compare with")
    ratio = candidate.milliseconds / reference.milliseconds if reference.nanoseconds else 0
    if ratio > limits.max_latency_ratio * (1 if hold_is_over else EARLY_FACTOR):
        message = (
            f"{model} takes {candidate.milliseconds:.1f} ms a request, {ratio:.1f} times the last"
            f" good revision's {reference.milliseconds:.1f} ms; maxLatencyRatio is"
            f" {limits.max_latency_ratio:g}. Speed it up, or raise the limit."
        )
        return Failure(reason="LatencyTooHigh", message=message)
    return None
