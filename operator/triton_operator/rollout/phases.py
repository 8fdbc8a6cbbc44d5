"""The rollout's state machine.

    (none) -> Resolving -> Trying -> Rolling -> (none: the candidate is now last good)
                  |          |         |
                  +----------+---------+-> RollingBack -> Failed, or (none) if the spec has moved on

Every change starts from last good, also one that overtakes another. So each decision about what is safe
compares just two revisions, and analysis has a clean reference.
"""

from dataclasses import replace

from triton_operator.api import names
from triton_operator.api.base import digest, seconds
from triton_operator.api.status import Attempt, Failure, KeptRevision, Phase
from triton_operator.revisions.layouts import keepable
from triton_operator.revisions.resolve import resolve
from triton_operator.revisions.review import Review, describe, review
from triton_operator.revisions.revision import Revision, checks_id, intent
from triton_operator.rollout import analysis, faults, steps
from triton_operator.rollout.goals import Goals
from triton_operator.rollout.pod_status import OUT_OF_REACH, PASSING
from triton_operator.rollout.world import World

MOST_TRANSITIONS = 64  # two for each of 20 steps, and the phases around them
MOST_FINDINGS = 10


def advance(world: World) -> Goals:
    """Take every transition that is open, and return the goals of the state that is reached."""
    goals = Goals(_tidied(world))
    for _ in range(MOST_TRANSITIONS):
        goals = _clocked(goals)
        moved = None if world.frozen else _next(goals)
        if moved is None:
            break
        goals = Goals(moved)
    return goals


def _tidied(world: World) -> World:
    """Forget what has run out. An annotation that is taken off and put back acts again."""
    state = world.state
    return world.with_state(
        keeping=[keeping for keeping in state.keeping if keeping.until > world.now],
        promoted=state.promoted if world.request(names.PROMOTE) else "",
        retried=state.retried if world.request(names.RETRY) else "",
    )


def _clocked(goals: Goals) -> Goals:
    """Restart the deadline's clock whenever something has moved."""
    world, attempt = goals.world, goals.world.attempt
    if attempt is None or attempt.phase is Phase.FAILED:
        return goals
    pods = [
        (pod.name, pod.disk.id, pod.page and pod.page.fetched, pod.trouble and pod.trouble.failure.reason)
        for pod in faults.new_pods(goals) or world.pods
    ]
    loads = [(pod.name, pod.outcome is None) for pod in world.pods if pod.outcome or pod.work.unsure]
    idle = world.frozen or world.spec.replicas == 0 or faults.is_holding(goals, attempt)
    idle = idle or (world.advancing and faults.is_cut_off(world))
    progress = digest([attempt.phase, attempt.step, attempt.holding_since, idle, pods, loads])
    if progress == attempt.progress:
        return goals
    return Goals(world.with_attempt(progress=progress, progressed_at=world.now))


def _next(goals: Goals) -> World | None:
    world, attempt = goals.world, goals.world.attempt
    if attempt is None:
        return None if world.good and world.good.id == world.wanted else _begin(world)
    if attempt.phase is Phase.FAILED:
        return world.with_state(attempt=None) if _may_try_again(goals, attempt) else None
    if attempt.phase is Phase.ROLLING_BACK:
        return _roll_back(goals, attempt)
    if attempt.revision != world.wanted or (attempt.resolved and world.candidate is None):
        message = f"Revision {attempt.revision} is given up for {world.wanted}."
        return _go_back(world, None).noting("Superseded", message, ends_attempt=True)
    if attempt.checks != checks_id(world.spec):
        message = f"Revision {attempt.revision} starts over, since its checks have changed."
        return _go_back(world, None).noting("Superseded", message, ends_attempt=True)
    if attempt.intent != intent(world.spec):
        return world.with_attempt(intent=intent(world.spec))
    if world.spec.replicas == 0 and attempt.phase is not Phase.RESOLVING:
        return None  # pods that are about to go neither pass nor fail anything
    if world.spec.replicas and (fault := faults.first_fault(goals, attempt)):
        return _fail(world, fault)
    return _PHASES[attempt.phase](goals, attempt)


def _begin(world: World) -> World:
    attempt = Attempt(
        id=digest([world.wanted, world.now]),
        checks=checks_id(world.spec),
        revision=world.wanted,
        intent=intent(world.spec),
        started_at=world.now,
        progressed_at=world.now,
    )
    # Requests from before the attempt are not about it.
    return world.with_state(attempt=attempt, promoted=world.request(names.PROMOTE), retried=world.request(names.RETRY))


def _is_asked(world: World, annotation: str, handled: str, attempt: Attempt) -> bool:
    request = world.request(annotation)
    return request != handled and names.names_revision(request, attempt.revision)


def _may_try_again(goals: Goals, attempt: Attempt) -> bool:
    world = goals.world
    if attempt.intent != intent(world.spec) or _is_asked(world, names.RETRY, world.state.retried, attempt):
        return True
    reason, pods = attempt.failure and attempt.failure.reason, faults.new_pods(goals)
    if reason in OUT_OF_REACH:
        return faults.is_overdue(world)
    passing = reason in PASSING
    return passing and world.good is None and any(p.live for p in pods) and not any(p.trouble for p in pods)


def _resolve(goals: Goals, attempt: Attempt) -> World | None:
    world = goals.world
    if world.offline_review.errors:
        return _fail(world, _invalid(world.offline_review))
    if world.spec.replicas == 0:
        return None

    reviewed, sources = world.offline_review, {}
    if world.spec.uris():
        findings = goals.surveyor.findings if goals.surveyor else None
        if findings is None or findings.id != attempt.id:
            return None
        if failure := findings.failure:
            return _fail(world, Failure(reason=failure.reason, message=failure.message)) if failure.permanent else None
        reviewed, sources = review(world.spec, findings.listings), findings.listings
        if reviewed.errors:
            return _fail(world, _invalid(reviewed))

    good, history = world.good, list(world.revisions.values())
    serving = any(pod.ready for pod in world.pods_of(good))
    candidate = resolve(world.resource, reviewed, sources, world.agent, good=good, history=history, serving=serving)
    world = replace(world, revisions={**world.revisions, candidate.id: candidate})
    world = world.with_attempt(phase=Phase.TRYING, resolved=True)
    before = analysis.counters(world.pods_of(good), steps.analysed_models(world))
    world = world.with_attempt(in_place=world.in_place, before=before)
    for finding in reviewed.findings[:MOST_FINDINGS]:
        world = world.noting("ConfigWarning", describe(finding), warning=True)
    return world.noting("RolloutStarted", f"Rolling out {_named(candidate)} {world.how}.")


def _invalid(reviewed: Review) -> Failure:
    errors = [describe(finding) for finding in reviewed.errors]
    more = [f"And {len(errors) - MOST_FINDINGS} more."] if len(errors) > MOST_FINDINGS else []
    return Failure(reason="InvalidSpec", message="\n".join(errors[:MOST_FINDINGS] + more))


def _try(goals: Goals, attempt: Attempt) -> World | None:
    world = goals.world
    if goals.trial is None:
        return world.with_attempt(phase=Phase.ROLLING)
    for pod in goals.picked:
        if world.was_picked(pod) and pod.disk.id == goals.trial.stage.layout.id and pod.outcome:
            message = f"Revision {attempt.revision} passed its trial on pod {pod.name}."
            return world.with_attempt(phase=Phase.ROLLING).noting("TrialPassed", message)
    return None


def _roll(goals: Goals, attempt: Attempt) -> World | None:
    world, step = goals.world, goals.step
    assert goals.candidate is not None
    assert world.candidate is not None
    layout = goals.candidate.layout
    done = [pod for pod in goals.picked if world.was_picked(pod) and pod.serves(layout)]
    if attempt.holding_since is not None and not (goals.picked and all(map(world.was_picked, goals.picked))):
        return world.with_attempt(holding_since=None)  # the step has new pods, and starts over
    if not done or len(done) < len(goals.picked):
        return None
    if step is None:
        replaced = world.good is None or world.in_place or len(world.pods_of(world.candidate)) == len(world.pods)
        return _promote(world, world.candidate) if replaced else None
    if attempt.holding_since is None:
        baseline = analysis.counters(world.pods_of(world.good), steps.analysed_models(world))
        return world.with_attempt(holding_since=world.now, baseline=baseline)

    verdict = steps.verdict(goals, attempt, step, attempt.holding_since)
    if isinstance(verdict, Failure):
        return _fail(world, verdict)
    if verdict is not None:
        if not (verdict.promotable and _is_asked(world, names.PROMOTE, world.state.promoted, attempt)):
            return None
        world = world.with_state(promoted=world.request(names.PROMOTE))
    message = f"Step {attempt.step + 1} of {len(goals.steps)} {'was promoted' if verdict else 'passed'}."
    return world.with_attempt(step=attempt.step + 1, holding_since=None, baseline=[]).noting("StepPassed", message)


_PHASES = {Phase.RESOLVING: _resolve, Phase.TRYING: _try, Phase.ROLLING: _roll}


def _promote(world: World, candidate: Revision) -> World:
    keeping = [each for each in world.state.keeping if each.revision != candidate.id]
    keep_for = seconds(world.spec.rollout.keep_old_version)
    if world.good and keep_for and keepable(world.good, candidate):
        keeping.append(KeptRevision(revision=world.good.id, until=world.now + keep_for))
    world = world.noting("RolloutSucceeded", f"Last good is now {_named(candidate)}.", ends_attempt=True)
    return world.with_state(attempt=None, keeping=keeping).with_status(current_revision=candidate.id)


def _fail(world: World, failure: Failure) -> World:
    return _go_back(world, failure).noting(failure.reason, failure.message, warning=True, ends_attempt=True)


def _go_back(world: World, failure: Failure | None) -> World:
    return world.with_attempt(phase=Phase.ROLLING_BACK, failure=failure, holding_since=None, before=[], baseline=[])


def _is_back(goals: Goals, attempt: Attempt) -> bool:
    world = goals.world
    artifacts = faults.own_artifacts(world)
    if any(pod.page and artifacts & {*pod.page.failures, *pod.page.drifted} for pod in world.pods):
        return False  # or a retry would fail on what is left of this attempt
    if goals.good is None:
        return not any(pod.work.loading or pod.work.hung for pod in world.pods)
    ours = world.pods_of(world.good)
    if attempt.failure and attempt.resolved and len(ours) < len(world.pods):
        return False
    touched = [pod for pod in ours if pod.expected and pod.assignment.layout]
    return all(pod.serves(goals.good.layout) for pod in touched)


def _roll_back(goals: Goals, attempt: Attempt) -> World | None:
    """Past the deadline the failure is reported all the same, and the pods go back when they can."""
    world, back = goals.world, _is_back(goals, attempt)
    if not back and not faults.is_overdue(world):
        return None
    if attempt.failure is None:
        return world.with_state(attempt=None)
    if back and world.good and attempt.resolved:
        world = world.noting("RolledBack", f"Back on {_named(world.good)}.")
    return world.with_attempt(phase=Phase.FAILED)


def _named(revision: Revision) -> str:
    return f"revision {revision.id} ({revision.summary()})"
