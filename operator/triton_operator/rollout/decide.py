"""The decision of one reconcile: from what was observed, to what to write, do and report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from triton_operator.api.base import digest, seconds
from triton_operator.api.sleep import SleepPhase, SleepState
from triton_operator.api.status import Status
from triton_operator.autoscaling.meter import INTERVAL, Meter
from triton_operator.protocol.locations import queries_of
from triton_operator.protocol.manifest import MANIFEST_KEY
from triton_operator.revisions.layouts import config_map_data
from triton_operator.revisions.revision import StoredRevision
from triton_operator.rollout import (
    actions,
    config_map,
    history,
    progress,
    replacement,
    shadow,
    siblings,
    sleep,
    sleep_plan,
)
from triton_operator.rollout.activity import Activity
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.observed import Blocks, ObservedState
from triton_operator.rollout.phases import advance
from triton_operator.rollout.recovery import recover
from triton_operator.rollout.resolving import affinity_events
from triton_operator.rollout.scaling import autoscale
from triton_operator.rollout.state import Event, Rollout
from triton_operator.rollout.status import build_status, condition_events
from triton_operator.workloads.objects import DeploymentParams

# Agents and servers cannot be watched, so they are polled. These are the intervals, in seconds.
POLL_CHECKSUMS = 0.2  # from a pod that is about to have the files which its siblings wait for
POLL_ENDPOINTS = 0.2  # while the activator joins or leaves a Service
POLL_ACTIVE = 1.0
POLL_BLOCKED = 5.0  # an object that has taken a name, and a user's own pods, are not watched either
POLL_IDLE = 30.0
POLL_WITHOUT_PODS = 600.0


@dataclass(frozen=True)
class Plan:
    """The output of a decision: the objects to write, the actions on pods, and the status and Events to report."""

    revisions: Mapping[str, StoredRevision]
    config_map: Mapping[str, str]
    queries: Mapping[str, str]  # of URLs, for the Secret
    deployment: DeploymentParams | None  # None leaves it as it is
    advancing: bool  # whether these objects are written for a candidate
    pods_are_ready: bool  # whether they can take over all traffic from the pods of a user's Service
    actions: Sequence[actions.Action]
    status: Status
    events: Sequence[Event]
    meter: Meter  # the autoscaler's recent readings, for the next decision
    sleep: sleep_plan.SleepPlan
    shadow: shadow.ProxyPlan
    activity: Activity
    requeue_after: float


def decide(observed: ObservedState) -> Plan:
    resumed = sleep.resume(recover(Rollout.resume(observed)))
    desired = autoscale(config_map.without_excess_versions(sleep.advance(advance(resumed))))
    rollout = desired.rollout
    layouts = {pod.name: actions.next_layout(desired, pod) for pod in observed.pods}
    for_agents, texts = config_map.manifest_of(desired, layouts.values())
    data = siblings.with_siblings(config_map_data(for_agents, texts), siblings.siblings_of(desired, for_agents))
    manifest = digest(data[MANIFEST_KEY])
    pods = () if observed.read_only else observed.pods
    stale = {pod.name: siblings.digest_to_send(pod, data) for pod in pods}
    status = build_status(desired, manifest)
    by_pod = [actions.for_pod(desired, pod, layouts[pod.name], manifest, stale[pod.name]) for pod in pods]
    return Plan(
        revisions=history.updated(rollout),
        config_map=data,
        queries=_queries(desired),
        deployment=_deployment(desired),
        advancing=rollout.advancing,
        pods_are_ready=_can_take_traffic(rollout, status.ready_replicas),
        actions=actions.most_urgent(desired, [action for each in by_pod for action in each]),
        status=status,
        events=[
            *rollout.events,
            *affinity_events(observed, rollout),
            *condition_events(observed.resource.status, status),
        ],
        meter=rollout.meter,
        sleep=sleep_plan.plan_of(desired),
        shadow=shadow.plan_of(desired),
        activity=rollout.activity,
        requeue_after=_requeue_after(desired, status, manifest),
    )


def _can_take_traffic(rollout: Rollout, ready: int) -> bool:
    """A Service that had led to the pods, and was replaced, is taken again at once: its other pods may be gone."""
    resource = rollout.observed.resource
    if rollout.last_good and resource.status.endpoints and resource.status.service_name == resource.service_name:
        return ready > 0
    return rollout.attempt is None and ready >= rollout.min_replicas > 0


def _queries(desired: DesiredState) -> dict[str, str]:
    """The URL queries of the spec, and of every revision in the manifest."""
    revisions = filter(None, [desired.rollout.last_good, desired.rollout.candidate, *desired.kept_revisions])
    earlier = {key: query for revision in revisions for key, query in revision.queries.items()}
    return earlier | queries_of(desired.observed.spec.models.values())


def _deployment(desired: DesiredState) -> DeploymentParams | None:
    rollout = desired.rollout
    serving = rollout.attempt is None or any(pod.ready for pod in desired.observed.pods)
    extra = rollout.replicas - rollout.spec.replicas + replacement.surge(desired)
    return DeploymentParams(desired.template, serving, extra) if desired.template else None


def _poll_interval(rollout: Rollout, status: Status) -> float:
    pods = rollout.observed.all_pods
    if not status.is_true("Reconciling"):
        return POLL_IDLE if pods or rollout.replicas else POLL_WITHOUT_PODS
    if any(pod.failure is None or pod.agent for pod in pods):
        return POLL_ACTIVE
    # No pod can run, and a watch reports when one can. Only a deadline is left to wait for.
    return min(max(progress.seconds_without(rollout) / 5, POLL_ACTIVE), POLL_IDLE) if rollout.attempt else POLL_IDLE


def _sleep_interval(rollout: Rollout, status: Status, state: SleepState) -> float:
    """An activator's report brings a reconcile at once, so a sleeping resource is not polled."""
    observed, policy, ready = rollout.observed, rollout.sleep_policy, status.condition("Ready")
    if state != observed.resource.status.sleep:
        return 0
    if state.phase is SleepPhase.ASLEEP:
        return POLL_ACTIVE if sleep_plan.stopping_pods(rollout) else POLL_WITHOUT_PODS
    if state.phase is SleepPhase.FALLING_ASLEEP or (state.phase is SleepPhase.WAKING and status.ready_replicas):
        left = (state.diverted_at or 0) + seconds(observed.spec.rollout.drain) - observed.now
        return max(left, POLL_ENDPOINTS if observed.now < state.since + POLL_IDLE else POLL_ACTIVE)
    if state.phase is SleepPhase.WAKING or (ready and ready.reason == "Waking"):
        return POLL_BLOCKED if state.failure else POLL_ACTIVE
    left = sleep.idle_until(rollout, state) - observed.now
    return min(max(seconds(policy.idle_after) / 4, POLL_ACTIVE), left if left > 0 else POLL_IDLE)


def _requeue_after(desired: DesiredState, status: Status, manifest: str) -> float:
    """The end of a call, and an agent's prompt acknowledgement, bring the next reconcile sooner."""
    rollout, observed, now = desired.rollout, desired.observed, desired.observed.now
    if observed.write_error(Blocks.EVERYTHING) or observed.awaits_restore:
        return POLL_BLOCKED
    waits = [_poll_interval(rollout, status), *(kept.until - now for kept in status.rollout.keeping)]
    if desired.listing_pods and not observed.read_only:
        waits.append(POLL_ACTIVE if desired.listing_pod else max(desired.next_refresh - now, POLL_ACTIVE))
    if status.sleep:
        waits.append(_sleep_interval(rollout, status, status.sleep))
    if observed.service.to_give_back:
        waits.append(POLL_BLOCKED)
    is_autoscaled = observed.spec.autoscaler and observed.pods and rollout.last_good and not observed.read_only
    if is_autoscaled and not rollout.meter.paused:
        waits.append(max(rollout.meter.at + INTERVAL - now, INTERVAL / 10))
    for pod in () if observed.read_only else observed.pods:
        if pod.agent and (
            not pod.acknowledged or pod.agent.manifest != manifest or (pod.sharing and pod.sharing.missing)
        ):
            waits.append(max(POLL_ACTIVE, (now - pod.assignment.at) / 5))
        if pod.is_waiting_for_files and pod.address in observed.siblings.first.values():
            waits.append(max(POLL_CHECKSUMS, (now - max(pod.assignment.at, pod.calls.progressed_at)) / 5))
        if pod.failure is None and not pod.responsive:
            waits.append(POLL_ACTIVE / 2)
        if (
            pod.hung
            or pod.calls.loading
            or pod.calls.unloading
            or (pod.responsive and pod.to_load() and rollout.last_good)
        ):
            waits.append(POLL_ACTIVE * 5)
    return max(0, min(waits))
