"""The decision of one reconcile: from what was observed, to what to write, do and report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from triton_operator.api.base import digest
from triton_operator.api.resource import Spec
from triton_operator.api.status import Phase, Status
from triton_operator.autoscaling.meter import INTERVAL, Meter
from triton_operator.protocol.locations import location_of, locations_of, queries_of
from triton_operator.protocol.manifest import MANIFEST_KEY, ListingRequest
from triton_operator.revisions.layouts import RenderedLayout, build_manifest, config_map_data
from triton_operator.revisions.revision import StoredRevision
from triton_operator.rollout import actions, history
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.failures import seconds_without_progress
from triton_operator.rollout.observed import Blocks, ObservedState
from triton_operator.rollout.phases import advance
from triton_operator.rollout.scaling import autoscale
from triton_operator.rollout.state import Event, Rollout
from triton_operator.rollout.status import build_status, condition_events
from triton_operator.workloads.objects import DeploymentParams

# Agents and servers cannot be watched, so they are polled. These are the intervals, in seconds.
POLL_ACTIVE = 1.0
POLL_BLOCKED = 5.0  # an object that has taken a name is not watched either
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
    actions: Sequence[actions.Action]
    status: Status
    events: Sequence[Event]
    meter: Meter  # the autoscaler's recent readings, for the next decision
    requeue_after: float


def decide(observed: ObservedState) -> Plan:
    desired = autoscale(advance(Rollout.resume(observed)))
    rollout = desired.rollout
    layouts = {pod.name: actions.next_layout(desired, pod) for pod in observed.pods}
    config_map = _config_map(desired, list(layouts.values()))
    manifest = digest(config_map[MANIFEST_KEY])
    pods = () if observed.read_only else observed.pods
    status = build_status(desired, manifest)
    return Plan(
        revisions=history.updated(rollout),
        config_map=config_map,
        queries=_queries(desired),
        deployment=_deployment(desired),
        advancing=rollout.advancing,
        actions=[action for pod in pods for action in actions.for_pod(desired, pod, layouts[pod.name], manifest)],
        status=status,
        events=[*rollout.events, *condition_events(observed.resource.status, status)],
        meter=rollout.meter,
        requeue_after=_requeue_after(rollout, status, manifest),
    )


def _config_map(desired: DesiredState, next_layouts: list[RenderedLayout | None]) -> dict[str, str]:
    rollout, trial = desired.rollout, desired.trial.rendered if desired.trial else None
    candidate = rollout.candidate if desired.candidate else None
    layouts = [desired.startup, desired.last_good, desired.candidate, trial, *next_layouts]
    revisions = [rollout.last_good, candidate, *desired.kept_revisions]
    manifest, texts = build_manifest(filter(None, layouts), filter(None, revisions))
    if rollout.last_good and desired.startup:
        manifest = manifest.replace(start={rollout.last_good.template.id: desired.startup.layout.id})
    if candidate and desired.candidate:
        manifest = manifest.replace(prefetch={candidate.template.id: desired.candidate.layout.id})
    if rollout.attempt and rollout.phase is Phase.RESOLVING and rollout.spec.uris():
        manifest = manifest.replace(listing_request=listing_request_of(rollout.spec, rollout.attempt.id))
    return config_map_data(manifest, texts)


def listing_request_of(spec: Spec, attempt: str) -> ListingRequest:
    asked: dict[str, list[int | None]] = {}
    for model in spec.models.values():
        for written in model.references():
            asked.setdefault(location_of(written).key, []).append(model.version if written is model.source else None)
    versions = {key: [n for n in numbers if n is not None] for key, numbers in asked.items() if None not in numbers}
    return ListingRequest(
        id=attempt, locations=locations_of(spec.models.values()), models=sorted(spec.models), versions=versions
    )


def _queries(desired: DesiredState) -> dict[str, str]:
    """The URL queries of the spec, and of every revision in the manifest."""
    revisions = filter(None, [desired.rollout.last_good, desired.rollout.candidate, *desired.kept_revisions])
    earlier = {key: query for revision in revisions for key, query in revision.queries.items()}
    return earlier | queries_of(desired.observed.spec.models.values())


def _deployment(desired: DesiredState) -> DeploymentParams | None:
    rollout = desired.rollout
    serving = rollout.attempt is None or any(pod.ready for pod in desired.observed.pods)
    extra = rollout.replicas - rollout.spec.replicas + actions.surge(rollout)
    return DeploymentParams(desired.template, serving, extra) if desired.template else None


def _poll_interval(rollout: Rollout, status: Status) -> float:
    pods = rollout.observed.all_pods
    if not status.is_true("Reconciling"):
        return POLL_IDLE if pods or rollout.spec.replicas else POLL_WITHOUT_PODS
    if any(pod.failure is None or pod.agent for pod in pods):
        return POLL_ACTIVE
    # No pod can run, and a watch reports when one can. Only a deadline is left to wait for.
    return min(max(seconds_without_progress(rollout) / 5, POLL_ACTIVE), POLL_IDLE) if rollout.attempt else POLL_IDLE


def _requeue_after(rollout: Rollout, status: Status, manifest: str) -> float:
    """The end of a call, and an agent's prompt acknowledgement, bring the next reconcile sooner."""
    observed, now = rollout.observed, rollout.observed.now
    if observed.write_error(Blocks.EVERYTHING):
        return POLL_BLOCKED
    waits = [_poll_interval(rollout, status), *(kept.until - now for kept in status.rollout.keeping)]
    if observed.spec.autoscaling and observed.pods and rollout.last_good and not observed.read_only:
        waits.append(max(rollout.meter.at + INTERVAL - now, INTERVAL / 10))
    for pod in () if observed.read_only else observed.pods:
        if pod.agent and (not pod.acknowledged or pod.agent.manifest != manifest):
            waits.append(max(POLL_ACTIVE, (now - pod.assignment.at) / 5))
        if pod.failure is None and not pod.responsive:
            waits.append(POLL_ACTIVE / 2)
        if pod.calls.hung or (pod.responsive and pod.to_load() and rollout.last_good):
            waits.append(POLL_ACTIVE * 5)
    return max(0, min(waits))
