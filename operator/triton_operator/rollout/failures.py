"""What fails an attempt: the first sign that the candidate is bad, or that the rollout makes no progress."""

from collections.abc import Iterator

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import shorten
from triton_operator.api.status import Attempt, FailedRollout, Failure, Phase
from triton_operator.modelconfig.server import release_of
from triton_operator.protocol.server_state import fell_back_to_cpu
from triton_operator.revisions.revision import Revision
from triton_operator.rollout import progress
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.pod_status import (
    DEADLINE,
    NOT_READY,
    NOT_STARTED,
    OLDEST_TRITON,
    OUT_OF_MEMORY,
    TOO_OLD,
    UNREACHABLE,
    fault_of,
    runs_on_cpu,
    too_old,
)
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Rollout

MAX_EXCUSED = 32
MAX_RECORDED_PODS = 16
MAX_RECORDED_LENGTH = 1000
READY_WITHIN = 5.0  # A pod that serves needs a probe or two to become ready.
UNDELIVERED_RESENDS = 7  # These take over four minutes, and a kubelet refreshes a volume by itself within two.


def of_attempt(desired: DesiredState, attempt: Attempt) -> Iterator[Failure]:
    rollout, observed, artifacts = desired.rollout, desired.observed, new_artifacts(desired.rollout)
    if attempt.id in observed.evictions:
        yield observed.evictions[attempt.id]
    for pod in observed.pods_of(rollout.candidate):
        if rollout.answers_for(pod):
            yield from _of_assigned_pod(pod)
            yield from _left_on_cpu(desired, pod)
        yield from _of_artifacts(pod, artifacts, is_assigned=rollout.answers_for(pod))
    releases = {pod.server.triton_version: pod for pod in observed.pods_of(rollout.candidate) if pod.server}
    for release, pod in sorted(releases.items()):
        yield from _of_triton_version(rollout, release, pod)
    for pod in (pod for pod in desired.new_pods if not rollout.has_inherited(pod)):
        failing_for = min(observed.now - pod.failing_since, progress.seconds_without(rollout))
        if pod.failure and pod.failure.timeout is not None and max(failing_for, 0) >= pod.failure.timeout:
            yield pod.failure
    if is_overdue(desired):
        cause = waiting_on(desired) or _unexplained(desired)
        message = f"no progress for {observed.spec.rollout.progress_deadline}: {cause.message}"
        yield Failure(reason=cause.reason, message=message.removesuffix(" Trying again."))


def record(desired: DesiredState, failure: Failure) -> FailedRollout:
    rollout, pods = desired.rollout, desired.observed.all_pods
    assert rollout.attempt is not None
    named = [pod for pod in pods if pod.name in failure.message]
    involved = [*named, *filter(rollout.has_assigned, pods), desired.listing_pod, *desired.new_pods]
    return FailedRollout(
        reason=failure.reason,
        message=shorten(failure.message, MAX_RECORDED_LENGTH),
        revision=rollout.attempt.revision,
        started_at=rollout.attempt.started_at,
        pods=list(dict.fromkeys(pod.name for pod in involved if pod))[:MAX_RECORDED_PODS],
    )


def is_overdue(desired: DesiredState) -> bool:
    is_exempt = desired.is_holding or progress.is_partitioned(desired.observed) or progress.pulling_pods(desired)
    return not is_exempt and progress.is_past_deadline(desired.rollout)


def _unexplained(desired: DesiredState) -> Failure:
    fix = "See `kubectl describe pods`, or raise rollout.progressDeadline."
    if pulling := [pod.name for pod in desired.new_pods if pod.pulling_since is not None]:
        fix = "See `kubectl describe pods`, or raise rollout.imagePullTimeout."
        return Failure(reason=NOT_STARTED, message=f"pod {pulling[0]} is still pulling an image. {fix}")
    unmounted = [pod.name for pod in desired.new_pods if pod.agent_started_at is None]
    if unmounted and (claim := desired.observed.spec.server.cache_claim):
        cause = f"pod {unmounted[0]} may be unable to mount server.cacheClaim"
        fix = f"See `kubectl describe pods`. For pods on several nodes, the PVC {claim} must be ReadWriteMany."
        return Failure(reason=NOT_STARTED, message=f"{cause}. {fix}")
    slow = [pod.name for pod in desired.new_pods if not pod.responsive]
    first = desired.observed.siblings.first.values()
    if fetching := [pod.name for pod in desired.observed.pods if pod.address and pod.address in first]:
        cause = f"pod {fetching[0]} has not finished fetching the files that the other pods wait for"
        fix = f"See `kubectl logs {fetching[0]} -c {names.AGENT}`, or raise rollout.progressDeadline."
        return Failure(reason=NOT_STARTED if slow else DEADLINE, message=f"{cause}. {fix}")
    if slow:
        return Failure(reason=NOT_STARTED, message=f"pod {slow[0]} is still starting. {fix}")
    return Failure(reason=DEADLINE, message=f"Kubernetes reports no cause. {fix}")


def _of_assigned_pod(pod: Pod) -> Iterator[Failure]:
    if pod.restarted or (pod.failure and pod.last_exit):
        message = f"Triton restarted on pod {pod.name}. See `kubectl logs {pod.name} --previous`."
        yield pod.last_exit or Failure(reason="Crashed", message=message)
    yield from (result.failure for result in (pod.load_result, pod.check_result) if result and result.failure)
    if pod.agent and pod.agent.health.load_died:
        models = ", ".join(folder.real_name for folder in pod.to_load()[:1]) or "the candidate"
        cause = f"a Python process of {models} exited on pod {pod.name}, as after os._exit or a crash in an import"
        fix = f"Triton never notices that, so the pod is replaced. See `kubectl logs {pod.name}` while it exists"
        yield Failure(reason="LoadFailed", message=f"{cause}. {fix}.")
    yield from filter(None, [fault_of(pod)])


def _left_on_cpu(desired: DesiredState, pod: Pod) -> Iterator[Failure]:
    """A load checks this itself. But a new leader does not load again what an earlier attempt left on a new pod."""
    if desired.rollout.in_place or pod.server is None or pod.busy or not pod.acknowledged:
        return
    to_load = pod.to_load()
    for name in (folder.name for folder in pod.disk.folders if folder not in to_load):
        if fell_back_to_cpu(pod.server.models[name], desired.allowed_cpu_groups.get(name)):
            yield runs_on_cpu(name, pod.name)


def pod_to_excuse(desired: DesiredState, attempt: Attempt) -> Pod | None:
    """A pod whose Triton has crashed or hangs, and where the revision that it had before is the likelier cause.

    That is so if a model was stuck before the rollout began, or if the candidate is known to be good. The rollout
    goes on when the pod is back or replaced. Too many such pods, or too little memory, fail it after all.
    """
    rollout, age = desired.rollout, desired.observed.now - (attempt.started_at or 0)
    if not rollout.in_place or len(attempt.excused) >= min(2 * rollout.replicas + 1, MAX_EXCUSED):
        return None
    for pod in filter(rollout.answers_for, desired.observed.pods):
        has_exited = pod.restarted or bool(pod.failure and pod.last_exit)
        if has_exited and pod.last_exit and pod.last_exit.reason == OUT_OF_MEMORY:
            continue
        was_stuck = any(stuck_for > age for stuck_for in pod.stuck_for.values())
        if (has_exited or pod.hung or pod.fault) and (was_stuck or rollout.goes_back_by):
            return pod
        if pod.calls.hung and not attempt.excused and _only_instances_are_left(rollout, pod):
            return pod
    return None


def _only_instances_are_left(rollout: Rollout, pod: Pod) -> bool:
    """Such a load also hangs on one stuck request with no queue behind it, which no counter of Triton's shows."""
    last_good, candidate, name = rollout.last_good, rollout.candidate, next((f.name for f in pod.to_load()), "")
    model = candidate.model(name) if candidate else None
    return bool(last_good and model and model.loads_like(last_good.model(name)))


def _of_artifacts(pod: Pod, artifacts: set[str], *, is_assigned: bool) -> Iterator[Failure]:
    """A trial copies a serving version's ONNX external data, so it can lack space for an artifact that is not new."""
    if pod.agent is None:
        return
    for artifact, failure in pod.agent.failures.items():
        if failure.permanent and (artifact in artifacts or (is_assigned and failure.reason == "NoSpace")):
            yield Failure(reason=failure.reason, message=f"pod {pod.name}: {failure.message}")
    if artifacts.intersection(pod.agent.drifted):
        message = f"a source's files changed while pod {pod.name} was fetching them. Let the upload finish first."
        yield Failure(reason="SourceChanged", message=message)


def _of_triton_version(rollout: Rollout, release: str, pod: Pod) -> Iterator[Failure]:
    """An image that has served before is not refused, however old it is."""
    served = {revision.spec["server"]["image"] for revision in rollout.observed.good_revisions}
    if (release_of(release) or OLDEST_TRITON) < OLDEST_TRITON and rollout.spec.server.image not in served:
        yield too_old(pod.name, f"Triton {release[:32]}")
    for model in rollout.candidate.models if rollout.candidate else ():
        if messages := modelconfig.too_new(model.parsed, release):
            yield Failure(reason=TOO_OLD, message=f"{model.name}: {' '.join(messages)}")


def new_artifacts(rollout: Rollout) -> set[str]:
    """The candidate's artifacts that the last good revision does not have."""

    def artifacts(revision: Revision | None) -> set[str]:
        return {artifact for model in revision.models for artifact in model.artifacts.values()} if revision else set()

    return artifacts(rollout.candidate) - artifacts(rollout.last_good)


def waiting_on(desired: DesiredState) -> Failure | None:
    """The first thing, outside the models themselves, that keeps pods from serving."""
    observed, pods = desired.observed, [*desired.new_pods, *desired.observed.pods]
    causes: list[Failure | None] = [*(pod.failure for pod in pods), observed.replica_failure]
    for pod in progress.unreachable_pods(observed):
        who = "Triton (port 8001)" if pod.agent else "the agent (port 8010)"
        fix = "If this lasts, check NetworkPolicies, and whether its node is ready"
        message = f"{who} on pod {pod.name} does not answer the operator. {fix}."
        causes.append(Failure(reason=UNREACHABLE, message=message))
    for pod in pods:
        fetches = [
            *(pod.agent.failures.values() if pod.agent else ()),
            pod.listing_result and pod.listing_result.failure,
        ]
        causes += [Failure(reason=each.reason, message=f"pod {pod.name}: {each.message}") for each in fetches if each]
        if pod.load_result and desired.rollout.phase not in (Phase.TRYING, Phase.SHADOWING, Phase.ROLLING):
            causes += [pod.load_result.failure] if pod.to_load() and not pod.serves(pod.disk) else []
        causes += [fault_of(pod), _undelivered(pod)]
    if desired.candidate:
        causes += [
            _not_ready(pod)
            for pod in desired.selected
            if pod.serves(desired.candidate.layout)
            and not pod.ready
            and progress.seconds_without(desired.rollout) > READY_WITHIN
        ]
    causes += [_lost(pod) for pod in observed.all_pods if pod.on_lost_node and pod.terminating_since is None]
    return next(filter(None, causes), None)


def _lost(pod: Pod) -> Failure:
    fix = "Kubernetes replaces the pod when its toleration of an unreachable node ends, by default after 5 minutes"
    return Failure(reason="NodeLost", message=f"the node of pod {pod.name} has stopped reporting. {fix}.")


def _not_ready(pod: Pod) -> Failure:
    fix = "Check the readiness gates and any other containers in server.podTemplate"
    cause = pod.unready_cause.rstrip(".") or "Kubernetes gives no cause"
    return Failure(reason=NOT_READY, message=f"pod {pod.name} has loaded its models, but is not ready: {cause}. {fix}.")


def _undelivered(pod: Pod) -> Failure | None:
    assignment = pod.assignment
    if pod.agent is None or pod.agent.manifest == assignment.manifest or assignment.resends < UNDELIVERED_RESENDS:
        return None
    cause = f"the kubelet does not give pod {pod.name} the present ConfigMap, as happens once it has been immutable"
    fix = "Delete all of this resource's pods on that node at once, or restart its kubelet"
    return Failure(reason="ConfigNotDelivered", message=f"{cause}. {fix}.")
