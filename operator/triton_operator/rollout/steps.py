"""When a canary step has passed. All of the step's pods already serve the candidate.

The fields of a step are in `api.rollout.Step`. Each way for a step to wait or fail is a clause of `verdict`.
"""

from dataclasses import dataclass

from triton_operator.api.base import seconds
from triton_operator.api.resource import Spec
from triton_operator.api.rollout import Step
from triton_operator.api.status import Attempt, Counters, Failure
from triton_operator.rollout import analysis
from triton_operator.rollout.analysis import TooFewRequests
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Rollout

CHECK_INTERVAL = 2.0


@dataclass(frozen=True)
class Wait:
    """Why a step has not passed yet, as the conditions report it."""

    reason: str
    message: str
    needs_user: bool = False  # Sets the Paused condition. Leave it off for a wait that ends by itself.
    promotable: bool = True  # If not, a promotion is kept until this wait ends, and then skips the later ones.


def verdict(desired: DesiredState, attempt: Attempt, step: Step, since: float) -> Failure | Wait | None:
    """None if the step, which has been held `since` then, has passed."""
    observed = desired.observed
    hold_is_over = observed.now >= since + seconds(step.hold)
    results = _analyse(desired, attempt, step, hold_is_over=hold_is_over)
    if failure := next((each for each in results if isinstance(each, Failure)), None):
        return failure
    if _check_count(observed.spec) and not all(_was_checked(pod, since) for pod in desired.selected):
        return Wait("Checking", "running the checks", promotable=False)
    if not hold_is_over:
        return Wait("Holding", f"holding for {step.hold}")
    promote = f"`tritonctl rollout promote {observed.resource.metadata.name}`"
    if too_few := next((each for each in results if isinstance(each, TooFewRequests)), None):
        return Wait("TooFewRequests", f"{too_few.message}. Send more, or skip it with {promote}", needs_user=True)
    return Wait("AwaitingPromotion", f"paused. To continue, run {promote}", needs_user=True) if step.pause else None


def _check_count(spec: Spec) -> int:
    return sum(len(model.checks) for model in spec.models.values())


def _was_checked(pod: Pod, since: float) -> bool:
    return pod.check_result is not None and pod.check_result.at >= since and not pod.check_result.failure


def checks_are_due(desired: DesiredState, pod: Pod) -> bool:
    observed, attempt, last = desired.observed, desired.rollout.attempt, pod.check_result
    since = attempt.holding_since if attempt else None
    if since is None or desired.step is None or not _check_count(observed.spec) or not desired.is_selected(pod):
        return False
    if last is None or last.at < since:
        return True
    return last.at + CHECK_INTERVAL <= observed.now < since + seconds(desired.step.hold)


def analysed_models(rollout: Rollout) -> list[str]:
    """A return to a good revision is not analysed: a broken model can be faster, and Triton misses its errors."""
    last_good, candidate = rollout.last_good, rollout.candidate
    if not (rollout.spec.rollout.analysis and rollout.in_place and last_good and candidate) or rollout.goes_back_by:
        return []
    return [model.name for model in candidate.models if rollout.is_new(model)]


def counters_by_side(desired: DesiredState, models: list[str]) -> tuple[list[Counters], list[Counters]]:
    """The counters of the candidate's pods, and those of the others."""
    others = [pod for pod in desired.observed.pods_of(desired.rollout.last_good) if not desired.is_selected(pod)]
    canaries, references = (
        analysis.counters(analysis.measured(pods, models), models) for pods in (desired.selected, others)
    )
    return canaries, references


def _analyse(
    desired: DesiredState, attempt: Attempt, step: Step, *, hold_is_over: bool
) -> list[Failure | TooFewRequests | None]:
    observed, last_good = desired.observed, desired.rollout.last_good
    limits, models = observed.spec.rollout.analysis, analysed_models(desired.rollout)
    if limits is None or last_good is None:
        return []
    canaries, others = counters_by_side(desired, models)
    # The checks are not traffic, so leave out as many requests as they can have made.
    checked_pods = len(analysis.measured(desired.selected, models))
    checks = (1 + int(seconds(step.hold) / CHECK_INTERVAL)) * checked_pods * _check_count(observed.spec)

    def evaluate(model: str) -> Failure | TooFewRequests | None:
        candidate = analysis.sample(model, canaries, attempt.baseline)
        references = [analysis.sample(model, others, attempt.baseline), analysis.sample(model, attempt.before)]
        references = references if last_good.model(model) else []
        return analysis.evaluate(model, limits, candidate, references, checks=checks, hold_is_over=hold_is_over)

    return list(map(evaluate, models))
