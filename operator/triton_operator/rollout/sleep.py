"""The state machine of scale to zero.

    Awake -> FallingAsleep -> Asleep -> Waking -> Awake
                   |            ^        ^ |
                   +------------|--------+ |      a request came first
                                +----------+      no pod became ready, and nobody asks any more

A pod that has been deleted cannot be taken back, so the pods go last. Before that, the activator joins the Service, the
pods leave it, their clients get the drain to reconnect, and the activator stops passing requests on. Any request up to
then only ends the attempt.
"""

from dataclasses import replace

from triton_operator.api.base import seconds
from triton_operator.api.sleep import SleepPhase, SleepState
from triton_operator.revisions.validation import keeps_sequences, max_pods, sleep_errors
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.phases import supersede
from triton_operator.rollout.sleep_plan import route_of, route_states, serving_activators, why_not_awake
from triton_operator.rollout.state import Event, Rollout
from triton_operator.workloads import gpus

FALL_ASLEEP_WITHIN = 60.0  # on top of the drain
DEFAULT_SEQUENCE_IDLE = 1.0
NO_ACTIVATOR = "no activator is ready. See the activator's Deployment, in the operator's namespace"


def resume(rollout: Rollout) -> Rollout:
    """A resource that has lost its status wakes, if it may have been asleep."""
    observed, state = rollout.observed, rollout.status.sleep
    if observed.read_only and not observed.sleep.port:
        return rollout
    if not (observed.sleep.port and observed.spec.replicas and rollout.last_good):
        return rollout.with_status(sleep=None)
    if state is None:
        may_have_slept = observed.sleep.answers.packed and not any(pod.ready for pod in observed.pods)
        phase = SleepPhase.WAKING if observed.sleep.is_in_service or may_have_slept else SleepPhase.AWAKE
        state = SleepState(phase=phase, since=observed.now, watched_since=observed.now, port=observed.sleep.port)
    if observed.spec.scale_to_zero is None and state.phase is SleepPhase.AWAKE:
        return rollout.with_status(sleep=None)
    activity = observed.activity.updated(observed.pods, observed.now, seconds(observed.spec.rollout.drain))
    return replace(rollout.with_status(sleep=state.replace(port=observed.sleep.port)), activity=activity)


def advance(desired: DesiredState) -> DesiredState:
    """This takes one step, since each depends on what the objects of the one before have brought about."""
    observed, state = desired.observed, desired.rollout.status.sleep
    if state is None or not observed.sleep.port:
        return desired
    in_phase = {
        SleepPhase.AWAKE: _awake,
        SleepPhase.FALLING_ASLEEP: _falling_asleep,
        SleepPhase.ASLEEP: _asleep,
        SleepPhase.WAKING: _waking,
    }[state.phase]
    changed = in_phase(desired, state)
    return DesiredState(changed) if changed and changed.status != desired.rollout.status else desired


def _awake(desired: DesiredState, state: SleepState) -> Rollout | None:
    rollout, observed = desired.rollout, desired.observed
    if state.for_change and rollout.activity.by_clients_at > state.since:
        return _changed(rollout, for_change=False)
    if not _may_sleep(rollout) or observed.now < idle_until(rollout, state):
        return None
    if why := _why_unsupported(rollout) or _why_unknown(rollout) or ("" if _has_activator(rollout) else NO_ACTIVATOR):
        return _stay_awake(rollout, why)
    if observed.sleep.activators is None or not _is_observed(rollout):
        return None
    return _enter(rollout, SleepPhase.FALLING_ASLEEP, for_change=False)


def _falling_asleep(desired: DesiredState, state: SleepState) -> Rollout | None:
    rollout, observed = desired.rollout, desired.observed
    states, drain = route_states(rollout), seconds(observed.spec.rollout.drain)
    is_used = (rollout.activity.at or 0) > state.since or any(each.requested for each in states)
    if is_used or not _may_sleep(rollout) or not _has_activator(rollout) or _why_unsupported(rollout):
        return _give_up(rollout)
    is_late = observed.now > max(state.since, observed.leading_since) + drain + FALL_ASLEEP_WITHIN
    if why := next((each.error for each in states if each.error), "it could not be seen to be idle" if is_late else ""):
        return _give_up(_stay_awake(rollout, why))
    if state.diverted_at is None:
        return _changed(rollout, diverted_at=observed.now) if observed.sleep.is_in_service else None
    route = route_of(desired)
    assert route is not None
    assert rollout.last_good is not None
    activators = observed.sleep.activators or ()
    are_holding = not route.backends and all(each.state and each.state.route == route.id for each in activators)
    if not (activators and are_holding and _is_observed(rollout)) or rollout.activity.connections:
        return None
    message = f"It has been idle for {rollout.sleep_policy.idle_after}, so its pods stop. The next request wakes it."
    count = gpus.count(rollout.last_good.template.body) * observed.spec.replicas
    return _enter(rollout, SleepPhase.ASLEEP, blocked="", gpus=count).with_event("FellAsleep", message)


def _give_up(rollout: Rollout) -> Rollout:
    """An activator that has joined the Service leaves only when the pods are back in it."""
    return _enter(rollout, SleepPhase.WAKING if rollout.observed.sleep.is_in_service else SleepPhase.AWAKE)


def _asleep(desired: DesiredState, state: SleepState) -> Rollout | None:
    rollout, observed = desired.rollout, desired.observed
    if observed.spec.scale_to_zero is None:
        return _wake(rollout, "scaleToZero was removed")
    if why := _why_unsupported(rollout) or ("" if _has_activator(rollout, serving=True) else NO_ACTIVATOR):
        return _wake(rollout, why)
    if _is_requested(rollout):
        return _wake(rollout, "a request has arrived")
    if state.freed_at is not None and observed.pods:
        return _wake(rollout, "somebody else has started a pod")
    if _has_change(rollout) and not observed.read_only:
        return _wake(rollout, "it has a change to roll out", for_change=True)
    return _changed(rollout, freed_at=observed.now) if state.freed_at is None and not observed.all_pods else None


def _waking(desired: DesiredState, state: SleepState) -> Rollout | None:
    rollout, observed, policy = desired.rollout, desired.observed, desired.rollout.sleep_policy
    if state.for_change and (_is_requested(rollout) or observed.spec.scale_to_zero is None):
        return _changed(_on_last_good(rollout), for_change=False)
    if observed.sleep.has_pod_in_service and any(pod.ready for pod in observed.pods):
        return _woken(rollout, state)
    is_starting = any(pod.agent_started_at for pod in observed.pods_of(rollout.last_good))
    if is_starting and rollout.is_on_hold and state.starting_since is None:
        return _changed(rollout, starting_since=observed.now)
    if observed.now <= state.since + seconds(policy.wake_timeout):
        return None
    if not state.failure:
        message = f"No pod has become ready within {policy.wake_timeout}: {why_not_awake(desired)}"
        return _changed(rollout, failure=message).with_event("WakeFailed", message, warning=True)
    if observed.now < state.watched_since + seconds(policy.idle_after):
        return None
    if _is_requested(rollout):
        return _changed(rollout, watched_since=observed.now)
    is_heard = len(route_states(rollout)) == len(observed.sleep.activators or ()) > 0
    if not (is_heard and _may_sleep(rollout) and _has_activator(rollout, serving=True)) or _why_unsupported(rollout):
        return None
    if any(pod.ready for pod in observed.pods):
        return None
    message = f"It could not wake, and has had no request for {policy.idle_after}. The next request tries again."
    return _enter(rollout, SleepPhase.ASLEEP, for_change=False).with_event("FellAsleep", message)


def _on_last_good(rollout: Rollout) -> Rollout:
    """No client waits for a candidate, which may never start."""
    has_pod = any(pod.ready for pod in rollout.observed.pods)
    if has_pod or not (rollout.attempt and rollout.advancing and rollout.wakes_on_candidate):
        return rollout
    message = f"The rollout of revision {rollout.attempt.revision} starts over after the wake."
    return _changed(supersede(rollout, message), since=rollout.observed.now, failure="")


def _wake(rollout: Rollout, why: str, *, for_change: bool = False) -> Rollout:
    assert rollout.status.sleep is not None
    saved = rollout.status.sleep.gpu_seconds_saved(rollout.observed.now)
    rollout = _enter(rollout, SleepPhase.WAKING, was_asleep=True, for_change=for_change, gpu_seconds=saved)
    revision = rollout.update_revision if rollout.wakes_on_candidate else rollout.status.current_revision
    return rollout.with_event("Waking", f"Starting on revision {revision}, because {why}.")


def _woken(rollout: Rollout, state: SleepState) -> Rollout:
    if not state.was_asleep:
        return _enter(rollout, SleepPhase.AWAKE)
    took = round(rollout.observed.now - state.since, 1)
    rollout = _enter(rollout, SleepPhase.AWAKE, wakes=state.wakes + 1, last_wake_seconds=took)
    return replace(
        rollout, events=(*rollout.events, Event("Woke", f"A pod is ready after {took} s.", wake_seconds=took))
    )


def _stay_awake(rollout: Rollout, why: str) -> Rollout:
    assert rollout.status.sleep is not None
    if why != rollout.status.sleep.blocked:
        rollout = rollout.with_event("StaysAwake", f"It stays awake, because {why}.", warning=True)
    return _changed(rollout, blocked=why, for_change=False)


def _enter(rollout: Rollout, phase: SleepPhase, **changes: object) -> Rollout:
    now = rollout.observed.now
    fresh = {"diverted_at": None, "freed_at": None, "starting_since": None, "was_asleep": False, "failure": ""}
    return _changed(rollout, phase=phase, since=now, watched_since=now, **fresh | changes)


def _changed(rollout: Rollout, **changes: object) -> Rollout:
    assert rollout.status.sleep is not None
    return rollout.with_status(sleep=rollout.status.sleep.replace(**changes))


def idle_until(rollout: Rollout, state: SleepState) -> float:
    """A sequence is open until Triton's own limit on its idle time has passed."""
    configs = [model.parsed for model in rollout.last_good.models] if rollout.last_good else []
    batchers = [config.sequence_batching for config in configs if config.HasField("sequence_batching")]
    sequences = [each.max_sequence_idle_microseconds / 1e6 or DEFAULT_SEQUENCE_IDLE for each in batchers]
    return max(state.since, rollout.activity.at or 0) + max([seconds(rollout.sleep_policy.idle_after), *sequences])


def _has_change(rollout: Rollout) -> bool:
    return not rollout.idle or (rollout.is_refresh_requested and bool(rollout.spec.uris()))


def _may_sleep(rollout: Rollout) -> bool:
    """The recorded answers would go on listing an old version after keepOldVersion has ended."""
    is_busy = _has_change(rollout) or rollout.status.rollout.keeping
    return rollout.spec.scale_to_zero is not None and not (is_busy or rollout.observed.read_only)


def _is_observed(rollout: Rollout) -> bool:
    """Whether the counters and connections of every pod that could have a client are known."""
    ready = [pod for pod in rollout.observed.pods if pod.ready]
    return bool(ready) and all(pod.responsive and pod.connections is not None and not pod.busy for pod in ready)


def _why_unsupported(rollout: Rollout) -> str:
    if error := next(sleep_errors(rollout.spec), None):
        return error[2]
    for model in rollout.last_good.models if rollout.last_good and max_pods(rollout.spec) > 1 else ():
        if keeps_sequences(model.parsed):
            cause = f"a sequence of {model.name} that begins at the activator could go on at another pod"
            return f"{cause}. Allow only one pod, in replicas and maxReplicas"
    return rollout.observed.sleep.unsupported


def _why_unknown(rollout: Rollout) -> str:
    if rollout.last_good and not rollout.last_good.template.reports_connections:
        restart = f"`tritonctl rollout restart {rollout.observed.resource.metadata.name}`"
        return f"its pods' agent is too old to report open streams. Run {restart}"
    if any(pod.ready and pod.responsive and pod.connections is None for pod in rollout.observed.pods):
        return "its pods' agent cannot list the open connections. See the agent's log"
    return ""


def _has_activator(rollout: Rollout, *, serving: bool = False) -> bool:
    """Until an activator has been heard from about this resource, it is assumed to work."""
    if (activators := rollout.observed.sleep.activators) is None:
        return True
    if serving:
        return bool(serving_activators(rollout)) or any(each.state is None and not each.stopping for each in activators)
    return any(not each.stopping for each in activators)


def _is_requested(rollout: Rollout) -> bool:
    return any(state.requested for state in route_states(rollout))
