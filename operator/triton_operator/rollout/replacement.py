"""Which pods only a replacement can repair, and when each may be deleted."""

from triton_operator.api.base import pod_count, seconds
from triton_operator.revisions.calls import serving_streams
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.pod_status import NOT_SCHEDULED
from triton_operator.rollout.pods import Pod

PATIENCE = 30.0  # with a pod that is in the way of a change, and that may yet recover


def reason_for(desired: DesiredState, pod: Pod) -> str | None:
    """Completes the sentence "Deleted the pod, because ..."."""
    if pod.hung:
        return "its Triton is stuck in a call that cannot be cancelled"
    if has_abandoned_load(desired, pod):
        return "it is still loading a revision that is no longer wanted, and a load cannot be cancelled"
    return _never_unloads(desired, pod) or _is_silent(desired, pod) or _is_left_broken(desired, pod)


def has_abandoned_load(desired: DesiredState, pod: Pod) -> bool:
    rollout, began = desired.rollout, pod.calls.load_began
    if not (pod.calls.loading and pod.assignment.attempt and desired.observed.now > began + PATIENCE):
        return False
    is_wanted = desired.last_good is not None and pod.disk.id == desired.last_good.layout.id
    return not (is_wanted or (rollout.advancing and rollout.has_assigned(pod)))


def _never_unloads(desired: DesiredState, pod: Pod) -> str | None:
    """A long request looks the same, so this respects `stuckAfter`, and leaves alone whatever may serve a stream."""
    spec = desired.observed.spec
    stuck_after = spec.server.watchdog.stuck_after
    if not pod.calls.unloading or (stuck_after and not seconds(stuck_after)):
        return None
    limit = max(spec.rollout.load_timeout, stuck_after or "0s", key=seconds)
    for (name, version), since in pod.calls.unloading.items():
        if desired.observed.now > since + seconds(limit) and not _may_stream(desired, pod, name):
            return f"version {version} of {name} has not finished its requests and unloaded within {limit}"
    return None


def _may_stream(desired: DesiredState, pod: Pod, name: str) -> bool:
    revisions = desired.rollout.revisions.values()
    return any(name in serving_streams(revision.models, pod.calls.decoupled) for revision in revisions)


def _is_silent(desired: DesiredState, pod: Pod) -> str | None:
    """Neither the kubelet nor the operator gets an answer from a Triton that should serve the last good revision."""
    rollout, last_good, since = desired.rollout, desired.rollout.last_good, pod.calls.silent_since
    if since is None or pod.ready or pod.failure or last_good is None or pod.template != last_good.template.id:
        return None
    if rollout.advancing and rollout.has_assigned(pod):
        return None  # That may be the candidate's doing, which the rollout has to find out.
    limits, silence = [], desired.observed.now - since
    on_disk = {folder.name: (folder.marker, max(folder.versions, default=0)) for folder in pod.disk.folders}
    is_outdated = on_disk != {model.name: (model.marker, max(model.versions)) for model in last_good.models}
    if is_outdated or (pod.was_ready and rollout.advancing and not desired.is_holding):
        limits.append(PATIENCE)
    if pod.was_ready and not last_good.template.has_watchdog:
        limits.append(seconds(rollout.spec.server.watchdog.unresponsive_after))
    # A pod with an abandoned load holds up a rollback, and is not deleted while this one is unready.
    is_in_the_way = any(not each.hung and has_abandoned_load(desired, each) for each in desired.observed.pods)
    if not pod.was_ready and (rollout.idle or desired.is_holding or is_in_the_way):
        limits.append(seconds(rollout.spec.rollout.load_timeout) * len(last_good.models))
    if not any(0 < limit < silence for limit in limits):
        return None
    return f"its Triton has {'not answered' if pod.was_ready else 'not finished starting'} for {silence:.0f} s"


def _is_left_broken(desired: DesiredState, pod: Pod) -> str | None:
    """Attempts on new pods reuse those of an earlier one, where the pod template is the same."""
    rollout, since = desired.rollout, pod.calls.silent_since
    if since is None or pod.ready or not (rollout.advancing and rollout.has_inherited(pod)):
        return None
    is_new = rollout.last_good is None or pod.template != rollout.last_good.template.id
    patience = min(PATIENCE, seconds(rollout.spec.rollout.progress_deadline) / 2)
    return (
        "its Triton has been down since an earlier rollout"
        if is_new and desired.observed.now > since + patience
        else None
    )


def surge(desired: DesiredState) -> int:
    """Such a pod may still serve, so its replacement is started before it is deleted."""
    rollout = desired.rollout
    has_room = rollout.replicas > 0 and pod_count(rollout.spec.rollout.max_surge, rollout.replicas) > 0
    return int(has_room and any(pod.ready and reason_for(desired, pod) for pod in desired.observed.pods))


def may_delete(desired: DesiredState, pod: Pod) -> bool:
    """Ready pods are deleted one at a time, each when the others are ready or cannot be scheduled."""
    rollout, observed, template = desired.rollout, desired.observed, desired.template
    if pod.hung and rollout.answers_for(pod):
        return False  # its failure is recorded first
    if not pod.ready:
        return True
    is_next = pod is next(each for each in observed.pods if each.ready and reason_for(desired, each))
    if not is_next or len(observed.pods) < len(observed.all_pods):
        return False
    if rollout.last_good is None:
        return True  # a replacement would stay empty
    wanted = rollout.replicas + (0 if observed.replica_failure else surge(desired))
    if len(observed.pods) != wanted:
        return False
    if template and any(each.template != template.id for each in observed.pods):
        return False  # the Deployment is about to delete pods itself
    unready = [each for each in observed.pods if not each.ready]
    needed = rollout.replicas - pod_count(rollout.spec.rollout.max_unavailable, rollout.replicas)
    if not pod.hung and has_abandoned_load(desired, pod) and len(observed.pods) - len(unready) <= needed:
        return False  # It may be only slow, so maxUnavailable applies. Its load times out in the end.
    return all(each.failure and each.failure.reason in NOT_SCHEDULED for each in unready)
