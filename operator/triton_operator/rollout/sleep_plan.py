"""What the activators and the Service should have, given the state of a resource's sleep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.base import seconds, shorten, timestamp
from triton_operator.api.sleep import SleepPhase, SleepState
from triton_operator.protocol.activator import Route, RouteState
from triton_operator.rollout import failures, pod_status
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Rollout
from triton_operator.workloads import flags, gpus
from triton_operator.workloads.activation import Endpoint, StoredAnswers

KEEP_BACKENDS = 120.0  # after a wake; a pod's address may later be another namespace's
MAX_CAUSE_LENGTH = 600


@dataclass(frozen=True)
class SleepPlan:
    """The activator's part in a resource."""

    route: Route | None
    labels: Mapping[str, str]  # of the pods, whose NetworkPolicies then apply to the route
    answers: StoredAnswers
    endpoints: Sequence[Endpoint] | None  # the activators in the Service; None leaves them as they are
    is_diverted: bool  # whether the Service leaves out the pods
    min_replicas: int
    stopping: Sequence[Pod]  # whose clients' idle connections are to be closed


def plan_of(desired: DesiredState) -> SleepPlan:
    rollout = desired.rollout
    return SleepPlan(
        route=route_of(desired),
        labels=_pod_labels(rollout),
        answers=_answers_of(rollout),
        endpoints=_endpoints_of(rollout),
        is_diverted=_is_diverted(rollout),
        min_replicas=rollout.min_replicas,
        stopping=stopping_pods(rollout),
    )


def serving_activators(rollout: Rollout, *, stopping: bool = False) -> list[Endpoint]:
    activators, port = rollout.observed.sleep.activators or (), rollout.observed.sleep.port
    return [
        each.endpoint for each in activators if each.state and each.state.port == port and each.stopping == stopping
    ]


def _period(state: SleepState) -> str:
    return timestamp(state.watched_since)


def route_states(rollout: Rollout) -> list[RouteState]:
    """What the activators have reported about the present period."""
    assert rollout.status.sleep is not None
    states = (each.state for each in rollout.observed.sleep.activators or ())
    return [state for state in states if state and state.period == _period(rollout.status.sleep)]


def why_not_awake(desired: DesiredState) -> str:
    waiting = failures.waiting_on(desired)
    cause = (
        waiting.message if waiting else pod_status.progress_of(desired.observed.pods) or "its pod is still starting."
    )
    return shorten(cause, MAX_CAUSE_LENGTH)


def _answers_of(rollout: Rollout) -> StoredAnswers:
    """They are stored once every activator has recorded them, which shows that each can reach the pods."""
    state, observed = rollout.status.sleep, rollout.observed.sleep
    if state is None or state.phase is not SleepPhase.FALLING_ASLEEP or observed.answers.period == _period(state):
        return observed.answers
    recorded = [each.recorded for each in route_states(rollout) if each.recorded]
    is_complete = len(recorded) == len(observed.activators or ()) > 0
    return StoredAnswers(recorded[0], _period(state)) if is_complete else observed.answers


def _awaits_answers(rollout: Rollout, state: SleepState) -> bool:
    return state.phase is SleepPhase.FALLING_ASLEEP and _answers_of(rollout).period != _period(state)


def route_of(desired: DesiredState) -> Route | None:
    """An awake resource keeps its route, for connections that reach the activator just as it leaves the Service."""
    rollout, observed, state, last_good = (
        desired.rollout,
        desired.observed,
        desired.rollout.status.sleep,
        desired.rollout.last_good,
    )
    if state is None or last_good is None:
        return None
    is_waking, triton = state.phase is SleepPhase.WAKING, gpus.triton_of(last_good.template.body)
    retires_connections = flags.KEEP_CONNECTIONS not in triton["args"]
    passes_on = _passes_requests_on(rollout, state, retires_connections=retires_connections)
    pods = [pod for pod in observed.pods if pod.address and passes_on]
    # A pod that a rollout has been given may have a candidate under the real names, while it is unready for its trial.
    starting = [
        pod for pod in pods if pod.template == last_good.template.id and not (pod.ready or pod.assignment.attempt)
    ]
    return Route(
        resource=f"{observed.resource.metadata.namespace}/{observed.resource.metadata.name}",
        port=state.port,
        period=_period(state),
        models={model.name: model.versions for model in last_good.models},
        backends=[pod.address for pod in pods if pod.ready],
        starting=[pod.address for pod in starting if is_waking],
        serves_http=flags.serves_http(triton["args"]),
        retires_connections=retires_connections,
        wake_timeout=seconds(rollout.sleep_policy.wake_timeout),
        cause=why_not_awake(desired) if is_waking else "",
        record=_awaits_answers(rollout, state),
        answers=_answers_of(rollout).packed,
    ).with_id()


def _passes_requests_on(rollout: Rollout, state: SleepState, *, retires_connections: bool) -> bool:
    now, drain = rollout.observed.now, seconds(rollout.spec.rollout.drain)
    if state.phase is SleepPhase.AWAKE:
        return now < state.since + KEEP_BACKENDS or not retires_connections
    return state.phase is not SleepPhase.ASLEEP and (state.diverted_at is None or now < state.diverted_at + drain)


def _endpoints_of(rollout: Rollout) -> list[Endpoint] | None:
    """The activators that the Service should lead to. None leaves that as it is.

    One that is stopping stays while it is the only one, since it still holds requests.
    """
    state = rollout.status.sleep
    if state is None or state.phase is SleepPhase.AWAKE or _awaits_answers(rollout, state):
        return []
    if rollout.observed.sleep.activators is None:
        return None
    return serving_activators(rollout) or serving_activators(rollout, stopping=True)


def _is_diverted(rollout: Rollout) -> bool:
    """Once the pods are terminating, the Service gets its usual selector back."""
    state = rollout.status.sleep
    has_pods_left = state is not None and state.phase is SleepPhase.ASLEEP and bool(rollout.observed.pods)
    return has_pods_left or (state is not None and state.diverted_at is not None)


def stopping_pods(rollout: Rollout) -> Sequence[Pod]:
    """Those that are in their drain because it fell asleep, unless a user's Service may still lead to them."""
    state, observed = rollout.status.sleep, rollout.observed
    if state is None or not (state.phase is SleepPhase.ASLEEP or state.was_asleep) or observed.sleep.has_other_services:
        return ()
    began = observed.now - seconds(observed.spec.rollout.drain) - 1  # A deletion's time is in whole seconds.
    return [pod for pod in observed.all_pods if pod.address and (pod.terminating_since or 0) > began]


def _pod_labels(rollout: Rollout) -> dict[str, str]:
    """Those by which a NetworkPolicy may select the pods."""
    if rollout.last_good is None:
        return {}
    added = {names.OWNER: rollout.observed.resource.original_uid, names.REVISION: rollout.last_good.id}
    return {**rollout.last_good.template.body["metadata"]["labels"], **added}
