"""What ends an attempt: the first sign that the candidate is bad, or that it cannot get anywhere."""

from collections.abc import Iterator

from triton_operator import modelconfig
from triton_operator.api.base import seconds
from triton_operator.api.status import Attempt, Failure, Phase
from triton_operator.revisions.revision import Revision
from triton_operator.rollout.goals import Goals
from triton_operator.rollout.pod_status import BACKEND_DIED, DEADLINE, NOT_STARTED, UNREACHABLE
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.world import World

AGENT_START = 30.0  # an agent that has run for so long has opened its port


def first_fault(goals: Goals, attempt: Attempt) -> Failure | None:
    return next(_faults(goals, attempt), None)


def _faults(goals: Goals, attempt: Attempt) -> Iterator[Failure]:
    world = goals.world
    if world.rejection:
        yield world.rejection
    if attempt.id in world.evictions:
        yield world.evictions[attempt.id]
    for pod in world.pods_of(world.candidate):
        if world.was_picked(pod):
            yield from _of_picked(pod)
        if world.candidate:
            yield from _of_files(pod, own_artifacts(world))
            yield from _of_release(pod, world.candidate)
    for pod in new_pods(goals):
        if pod.trouble and pod.trouble.patience is not None and idle_for(world) >= pod.trouble.patience:
            yield pod.trouble.failure
    if is_overdue(world) and not is_holding(goals, attempt) and not is_cut_off(world):
        cause = hindrance(goals) or _unexplained(goals)
        yield cause.replace(message=f"no progress for {world.spec.rollout.progress_deadline}: {cause.message}")


def _unexplained(goals: Goals) -> Failure:
    mend = "See `kubectl describe pods`, or raise rollout.progressDeadline."
    if slow := [pod.name for pod in new_pods(goals) if not pod.live]:
        return Failure(reason=NOT_STARTED, message=f"pod {slow[0]} is still pulling an image or starting. {mend}")
    return Failure(reason=DEADLINE, message=f"Kubernetes names no cause. {mend}")


def is_holding(goals: Goals, attempt: Attempt) -> bool:
    return attempt.holding_since is not None and all(pod.live for pod in goals.picked)


def _of_picked(pod: Pod) -> Iterator[Failure]:
    if pod.restarted or (pod.trouble and pod.last_exit):
        yield pod.last_exit or Failure(reason="Crashed", message=f"Triton restarted on pod {pod.name}.")
    for outcome in (pod.outcome, pod.checked):
        if outcome and outcome.failure:
            yield outcome.failure
    yield from _of_backends(pod)


def _of_backends(pod: Pod) -> Iterator[Failure]:
    if pod.page and pod.page.backend_died:
        mend = f"See `kubectl logs {pod.name} --previous`, and whether the pod has enough memory"
        message = f"a Python model's process has died on pod {pod.name}, so Triton starts again. {mend}."
        yield Failure(reason=BACKEND_DIED, message=message)


def _silent(world: World) -> list[Pod]:
    """Those that the kubelet reaches, and the operator does not."""

    def has_started(pod: Pod) -> bool:
        return pod.agent_since is not None and world.now > pod.agent_since + AGENT_START

    return [pod for pod in world.pods if (pod.ready and not pod.live) or (has_started(pod) and pod.page is None)]


def _unreachable(pod: Pod) -> Failure:
    silent = "Triton (port 8001)" if pod.page else "the agent (port 8010)"
    message = f"{silent} on pod {pod.name} does not answer. If this lasts, check NetworkPolicies."
    return Failure(reason=UNREACHABLE, message=message)


def is_cut_off(world: World) -> bool:
    """That says nothing about a candidate. One silent Triton among others that answer may well."""
    none_answers = not any(pod.live for pod in world.pods)
    return any(none_answers or pod.page is None for pod in _silent(world))


def own_artifacts(world: World) -> set[str]:
    """The candidate's parts that last good lacks."""

    def artifacts(revision: Revision | None) -> set[str]:
        return {artifact for model in revision.models for artifact in model.artifacts.values()} if revision else set()

    return artifacts(world.candidate) - artifacts(world.good)


def _of_files(pod: Pod, artifacts: set[str]) -> Iterator[Failure]:
    if pod.page is None:
        return
    for artifact, failure in pod.page.failures.items():
        if artifact in artifacts and failure.permanent:
            yield Failure(reason=failure.reason, message=f"pod {pod.name}: {failure.message}")
    if artifacts.intersection(pod.page.drifted):
        message = f"a source changed while pod {pod.name} was fetching it. Finish writing it, then retry."
        yield Failure(reason="SourceChanged", message=message)


def _of_release(pod: Pod, candidate: Revision) -> Iterator[Failure]:
    for model in candidate.models if pod.served else ():
        if pod.served and (messages := modelconfig.too_new(model.parsed, pod.served.triton_version)):
            yield Failure(reason="TritonTooOld", message=f"{model.name}: {' '.join(messages)}")


def new_pods(goals: Goals) -> list[Pod]:
    """Those that were made for the candidate."""
    world, template = goals.world, goals.template
    if template is None or (world.good and template.id == world.good.template.id):
        return []
    return [pod for pod in world.pods if pod.template == template.id]


def hindrance(goals: Goals) -> Failure | None:
    """What, outside the models, keeps pods from serving."""
    world = goals.world
    pods = [*new_pods(goals), *world.pods]
    causes = [pod.trouble.failure for pod in pods if pod.trouble] + ([world.no_pods] if world.no_pods else [])
    causes += map(_unreachable, _silent(world))
    for pod in pods:
        failures = [*(pod.page.failures.values() if pod.page else ()), pod.findings and pod.findings.failure]
        causes += [Failure(reason=p.reason, message=f"pod {pod.name}: {p.message}") for p in failures if p]
        if pod.outcome and pod.outcome.failure and world.phase not in (Phase.TRYING, Phase.ROLLING):
            causes += [pod.outcome.failure] if pod.to_load() and not pod.serves(pod.disk) else []
        causes += _of_backends(pod)
    return causes[0] if causes else None


def idle_for(world: World) -> float:
    return world.now - max(world.attempt.progressed_at if world.attempt else world.now, world.leading_since)


def is_overdue(world: World) -> bool:
    """A load has a timeout of its own."""
    loading = any(pod.work.loading for pod in world.pods)
    return not loading and idle_for(world) > seconds(world.spec.rollout.progress_deadline)
