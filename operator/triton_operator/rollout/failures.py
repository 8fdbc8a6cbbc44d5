"""What fails an attempt: the first sign that the candidate is bad, or that the rollout makes no progress."""

from collections.abc import Iterator

from triton_operator import modelconfig
from triton_operator.api.base import seconds
from triton_operator.api.status import Attempt, Failure, Phase
from triton_operator.revisions.revision import Revision
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.observed import ObservedState
from triton_operator.rollout.pod_status import BACKEND_DIED, DEADLINE, NOT_STARTED, UNREACHABLE
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Rollout

AGENT_START = 30.0  # an agent that has run for so long has opened its port


def of_attempt(desired: DesiredState, attempt: Attempt) -> Iterator[Failure]:
    rollout, observed, artifacts = desired.rollout, desired.observed, new_artifacts(desired.rollout)
    if attempt.id in observed.evictions:
        yield observed.evictions[attempt.id]
    for pod in observed.pods_of(rollout.candidate):
        if rollout.has_assigned(pod):
            yield from _of_assigned_pod(pod)
        if rollout.candidate:
            yield from _of_artifacts(pod, artifacts)
            yield from _of_triton_version(pod, rollout.candidate)
    for pod in desired.new_pods:
        if pod.failure and pod.failure.timeout is not None and seconds_without_progress(rollout) >= pod.failure.timeout:
            yield pod.failure
    if is_past_deadline(rollout) and not desired.is_holding and not is_partitioned(observed):
        cause = waiting_on(desired) or _unexplained(desired)
        message = f"no progress for {observed.spec.rollout.progress_deadline}: {cause.message}"
        yield Failure(reason=cause.reason, message=message.removesuffix(" Trying again."))


def _unexplained(desired: DesiredState) -> Failure:
    fix = "See `kubectl describe pods`, or raise rollout.progressDeadline."
    if slow := [pod.name for pod in desired.new_pods if not pod.responsive]:
        return Failure(reason=NOT_STARTED, message=f"pod {slow[0]} is still pulling an image or starting. {fix}")
    return Failure(reason=DEADLINE, message=f"Kubernetes reports no cause. {fix}")


def _of_assigned_pod(pod: Pod) -> Iterator[Failure]:
    if pod.restarted or (pod.failure and pod.last_exit):
        message = f"Triton restarted on pod {pod.name}. See `kubectl logs {pod.name} --previous`."
        yield pod.last_exit or Failure(reason="Crashed", message=message)
    yield from (result.failure for result in (pod.load_result, pod.check_result) if result and result.failure)
    yield from _of_python_backend(pod)


def _of_python_backend(pod: Pod) -> Iterator[Failure]:
    if pod.agent and pod.agent.backend_died:
        fix = f"See `kubectl logs {pod.name} --previous`, and check that the pod has enough memory"
        message = f"a Python model's process has died on pod {pod.name}, so Triton is restarted. {fix}."
        yield Failure(reason=BACKEND_DIED, message=message)


def _of_artifacts(pod: Pod, artifacts: set[str]) -> Iterator[Failure]:
    if pod.agent is None:
        return
    for artifact, failure in pod.agent.failures.items():
        if artifact in artifacts and failure.permanent:
            yield Failure(reason=failure.reason, message=f"pod {pod.name}: {failure.message}")
    if artifacts.intersection(pod.agent.drifted):
        message = f"a source's files changed while pod {pod.name} was fetching them. Let the upload finish first."
        yield Failure(reason="SourceChanged", message=message)


def _of_triton_version(pod: Pod, candidate: Revision) -> Iterator[Failure]:
    for model in candidate.models:
        if pod.server and (messages := modelconfig.too_new(model.parsed, pod.server.triton_version)):
            yield Failure(reason="TritonTooOld", message=f"{model.name}: {' '.join(messages)}")


def new_artifacts(rollout: Rollout) -> set[str]:
    """The candidate's artifacts that the last good revision does not have."""

    def artifacts(revision: Revision | None) -> set[str]:
        return {artifact for model in revision.models for artifact in model.artifacts.values()} if revision else set()

    return artifacts(rollout.candidate) - artifacts(rollout.last_good)


def _unreachable_pods(observed: ObservedState) -> list[Pod]:
    """The pods that the kubelet reaches and the operator does not."""

    def should_listen(pod: Pod) -> bool:
        return pod.agent_started_at is not None and observed.now > pod.agent_started_at + AGENT_START

    return [
        pod for pod in observed.pods if (pod.ready and not pod.responsive) or (should_listen(pod) and not pod.agent)
    ]


def is_partitioned(observed: ObservedState) -> bool:
    """Whether the network is to blame. A single Triton that does not answer may be the candidate's doing."""
    none_answers = not any(pod.responsive for pod in observed.pods)
    return any(none_answers or pod.agent is None for pod in _unreachable_pods(observed))


def waiting_on(desired: DesiredState) -> Failure | None:
    """The first thing, outside the models themselves, that keeps pods from serving."""
    observed, pods = desired.observed, [*desired.new_pods, *desired.observed.pods]
    causes: list[Failure | None] = [*(pod.failure for pod in pods), observed.replica_failure]
    for pod in _unreachable_pods(observed):
        who = "Triton (port 8001)" if pod.agent else "the agent (port 8010)"
        message = f"{who} on pod {pod.name} does not answer the operator. If this lasts, check NetworkPolicies."
        causes.append(Failure(reason=UNREACHABLE, message=message))
    for pod in pods:
        fetches = [
            *(pod.agent.failures.values() if pod.agent else ()),
            pod.listing_result and pod.listing_result.failure,
        ]
        causes += [Failure(reason=each.reason, message=f"pod {pod.name}: {each.message}") for each in fetches if each]
        if pod.load_result and desired.rollout.phase not in (Phase.TRYING, Phase.ROLLING):
            causes += [pod.load_result.failure] if pod.to_load() and not pod.serves(pod.disk) else []
        causes += _of_python_backend(pod)
    return next(filter(None, causes), None)


def seconds_without_progress(rollout: Rollout) -> float:
    now = rollout.observed.now
    return now - max(rollout.attempt.progressed_at if rollout.attempt else now, rollout.observed.leading_since)


def is_past_deadline(rollout: Rollout) -> bool:
    """The deadline does not apply during a load, which has a timeout of its own."""
    loading = any(pod.calls.loading for pod in rollout.observed.pods)
    return not loading and seconds_without_progress(rollout) > seconds(rollout.spec.rollout.progress_deadline)
