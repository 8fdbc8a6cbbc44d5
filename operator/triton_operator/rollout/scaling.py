"""Runs the autoscaler as part of a decision: gives it the pods' readings, and takes its result into the status."""

from collections.abc import Iterable
from dataclasses import replace

from triton_operator.api.autoscaling import ScalingState
from triton_operator.api.status import Phase
from triton_operator.autoscaling import policy
from triton_operator.autoscaling.decision import PodReadings, RolloutMethod, ScalingInput
from triton_operator.autoscaling.meter import Meter, Reading
from triton_operator.protocol.server_state import Usage
from triton_operator.revisions.layouts import RenderedLayout
from triton_operator.revisions.revision import ResolvedModel, Revision
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.pod_status import NOT_SCHEDULED, OUT_OF_MEMORY
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Rollout

_WARNINGS = ("InstancesFailed", "InstancesDidNotHelp", "ScalingLimited")


def autoscale(desired: DesiredState) -> DesiredState:
    rollout, observed, spec = desired.rollout, desired.observed, desired.observed.spec
    state, last_good = rollout.status.autoscaling, rollout.last_good
    if not (spec.autoscaler or state):
        return desired
    if observed.read_only:
        return DesiredState(replace(rollout, meter=Meter()))
    if last_good is None or rollout.min_replicas == 0 or (spec.autoscaler is None and rollout.idle):
        return DesiredState(replace(rollout.with_status(autoscaling=None), meter=Meter())) if state else desired
    if spec.autoscaler is None:
        return desired
    inputs = ScalingInput(
        now=observed.now,
        spec=spec.autoscaler,
        min_replicas=rollout.min_replicas,
        revision=last_good.id,
        configured={
            model.name: next((max(group.count, 0) for group in model.parsed.instance_group), 0)
            for model in last_good.models
            if not model.members
        },
        pods=[_readings(pod, last_good, desired.layout_for(pod)) for pod in observed.pods],
        rollout=_method(rollout),
        fixed=frozenset(model.name for model in last_good.models if _is_fixed(model, observed.pods)),
        pod_is_terminating=len(observed.pods) < len(observed.all_pods),
    )
    decision = policy.decide(inputs, state or ScalingState(), observed.meter)
    rollout = replace(rollout.with_status(autoscaling=decision.state), meter=decision.meter)
    for reason, message in decision.events:
        rollout = rollout.with_event(reason, message, warning=reason in _WARNINGS)
    return DesiredState(rollout)


def _is_fixed(model: ResolvedModel, pods: Iterable[Pod]) -> bool:
    """A decoupled model keeps its streams only if it loses instances by a reload."""
    if model.unloads:
        return True
    return not model.can_reload and (model.is_decoupled or any(model.name in pod.calls.decoupled for pod in pods))


def _method(rollout: Rollout) -> RolloutMethod:
    if rollout.idle:
        return ""
    has_new_pods = rollout.candidate and not rollout.in_place and rollout.phase is not Phase.SHADOWING
    return "on new pods" if has_new_pods else "in place"


def _readings(pod: Pod, last_good: Revision, rendered: RenderedLayout | None) -> PodReadings:
    server = pod.server if pod.ready else None
    readings = {
        name: Reading(
            count=versions[max(versions)].instances[0],
            usage=Usage.total(version.usage for version in versions.values()),
            waiting=server.waiting.get(name, 0),
        )
        for name, versions in (server.models.items() if server else ())
        if server and versions[max(versions)].instances and last_good.model(name)
    }
    return PodReadings(
        name=pod.name,
        boot=pod.agent.boot if pod.agent else pod.assignment.boot,
        readings=readings,
        settled=rendered is None or pod.serves(rendered.layout),
        starting=not pod.ready and pod.last_exit is None,
        unschedulable=pod.failure is not None and pod.failure.reason in NOT_SCHEDULED,
        failures=_load_failures(pod, rendered),
    )


def _load_failures(pod: Pod, rendered: RenderedLayout | None) -> dict[str, str]:
    if rendered is None or pod.assignment.layout != rendered.layout.id:
        return {}
    if pod.last_exit and pod.last_exit.reason == OUT_OF_MEMORY and (pod.restarted or pod.failure):
        return {folder.name: f"Triton ran out of memory on pod {pod.name}." for folder in rendered.layout.folders}
    failure = pod.load_result.failure if pod.load_result and pod.server else None
    return {folder.name: failure.message for folder in rendered.layout.folders if failure and pod.differs(folder)}
