"""What stands between a step whose pods all serve the candidate, and the next step."""

from dataclasses import dataclass

from triton_operator.api.base import seconds
from triton_operator.api.rollout import Step
from triton_operator.api.status import Attempt, Failure
from triton_operator.rollout import analysis
from triton_operator.rollout.goals import Goals
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.world import World

CHECK_INTERVAL = 2.0


@dataclass(frozen=True)
class Wait:
    reason: str
    message: str
    for_user: bool = False
    promotable: bool = True


def verdict(goals: Goals, attempt: Attempt, step: Step, since: float) -> Failure | Wait | None:
    world = goals.world
    held = world.now >= since + seconds(step.hold)
    judged = _analyse(goals, attempt, step, held=held)
    if failure := next((each for each in judged if isinstance(each, Failure)), None):
        return failure
    if has_checks(world) and any(pod.checked is None or pod.checked.at < since for pod in goals.picked):
        return Wait("Checking", "running the checks", promotable=False)
    if not held:
        return Wait("Holding", f"holding for {step.hold}")
    mend = f"`tritonctl rollout promote {world.resource.metadata.name}`"
    if too_few := next((each for each in judged if isinstance(each, analysis.TooFew)), None):
        return Wait("TooFewRequests", f"{too_few.message}. Send more, or go on with {mend}", for_user=True)
    return Wait("AwaitingPromotion", f"paused. Go on with {mend}", for_user=True) if step.pause else None


def has_checks(world: World) -> bool:
    return any(model.checks for model in world.spec.models.values())


def checks_are_due(goals: Goals, pod: Pod) -> bool:
    world = goals.world
    since = world.attempt.holding_since if world.attempt else None
    if since is None or goals.step is None or not has_checks(world) or not goals.is_picked(pod):
        return False
    if pod.checked is None or pod.checked.at < since:
        return True
    return pod.checked.at + CHECK_INTERVAL <= world.now < since + seconds(goals.step.hold)


def analysed_models(world: World) -> list[str]:
    good, candidate = world.good, world.candidate
    if not (world.spec.rollout.analysis and world.in_place and good and candidate):
        return []
    before = {model.name: (model.config, model.artifacts) for model in good.models}
    return [model.name for model in candidate.models if before.get(model.name) != (model.config, model.artifacts)]


def _analyse(goals: Goals, attempt: Attempt, step: Step, *, held: bool) -> list[Failure | analysis.TooFew | None]:
    world = goals.world
    limits, models = world.spec.rollout.analysis, analysed_models(world)
    if limits is None or world.good is None:
        return []
    ours = analysis.counters(goals.picked, models)
    theirs = analysis.counters([pod for pod in world.pods_of(world.good) if not goals.is_picked(pod)], models)
    # The checks are no traffic: leave out as many requests as they can have made.
    rounds = 1 + int(seconds(step.hold) / CHECK_INTERVAL)
    checks = rounds * len(goals.picked) * sum(len(model.checks) for model in world.spec.models.values())

    def judge(model: str, is_new: bool) -> Failure | analysis.TooFew | None:
        candidate = analysis.sample(model, ours, attempt.baseline)
        references = [analysis.sample(model, theirs, attempt.baseline), analysis.sample(model, attempt.before)]
        return analysis.judge(model, limits, candidate, [] if is_new else references, checks=checks, held=held)

    return [judge(model, world.good.model(model) is None) for model in models]
