"""Adds instances and pods, and takes back instances that fail to load or do not help."""

import math
from dataclasses import replace

from triton_operator.api.autoscaling import ScaleUp
from triton_operator.autoscaling.decision import ScalingDecision
from triton_operator.autoscaling.meter import ModelLoad

BEFORE_INSTANCES = 2.0  # seconds over the target
UNRESPONSIVE_AFTER = 30.0
CEILING_DURATION = 3600.0
MIN_GAIN = 0.3  # of what the added instances would bring if they had nothing to share
MIN_EXECUTIONS = 2
IDLE = 0.3  # of the busiest pod's share of busy time
MAX_DELAY_FACTOR = 8


def revert_failed(decision: ScalingDecision) -> ScalingDecision | None:
    growth, now = decision.state.growth, decision.inputs.now
    for pod in decision.inputs.pods:
        failures = dict(pod.failures)
        if growth and pod.name == growth.pod and pod.boot != growth.boot:
            failures.setdefault(growth.model, f"Triton restarted on pod {pod.name}.")
        if growth and pod.name == growth.pod and not pod.readings and now > growth.since + UNRESPONSIVE_AFTER:
            failures.setdefault(growth.model, f"pod {pod.name} has stopped answering.")
        for model, why in failures.items():
            if failed := decision.state.counts(pod.name).get(model):
                back = growth.before if growth and growth.model == model else failed - 1
                message = f"Scaling {model} back to {back} instances, since {failed} failed: {why}"
                return _with_ceiling(decision, model, back, failed - 1).with_event("InstancesFailed", message)
    return None


def continue_scale_up(decision: ScalingDecision) -> ScalingDecision | None:
    """New instances go to one pod first, since too many can kill a server. Then all get them, and they are measured."""
    if (growth := decision.state.growth) is None:
        return None
    model = growth.model
    if decision.scaled(model).instances < growth.after:
        if (first := next((each for each in decision.inputs.pods if each.name == growth.pod), None)) is None:
            return decision.with_state(growth=None)
        has_them = model in first.readings and first.readings[model].count == growth.after
        return decision.with_model(model, instances=growth.after) if has_them else decision
    load = decision.meter.over(BEFORE_INSTANCES).get(model)
    if load is None or decision.inputs.served_counts(model) != {growth.after}:
        return decision
    if _has_helped(growth, load):
        decision = decision.with_state(growth=None)
        return add_instances(decision) or decision
    message = f"Scaling {model} back to {growth.before} instances, since {growth.after} were hardly faster."
    return _with_ceiling(decision, model, growth.before, growth.before).with_event("InstancesDidNotHelp", message)


def _durations(load: ModelLoad) -> tuple[float, float]:
    total = load.total
    if min(total.executions, total.requests) < MIN_EXECUTIONS:
        return 0, 0
    return total.busy / total.executions, total.busy / total.requests


def _has_helped(growth: ScaleUp, load: ModelLoad) -> bool:
    """The queue time does not show it: instances that share a full device only move the wait into their executions.

    Larger batches also make an execution slower, and smaller ones a request, so both must have slowed down.
    """
    more = growth.after / growth.before
    durations = zip((growth.execution_seconds, growth.request_seconds), _durations(load), strict=True)
    return any(not (old and new) or more * old / new >= 1 + (more - 1) * MIN_GAIN for old, new in durations)


def _with_ceiling(decision: ScalingDecision, model: str, count: int, ceiling: int) -> ScalingDecision:
    until = decision.inputs.now + CEILING_DURATION
    return decision.with_model(model, instances=count, ceiling=ceiling, ceiling_until=until).with_state(growth=None)


def _over_target(decision: ScalingDecision, loads: dict[str, ModelLoad]) -> dict[str, ModelLoad]:
    """The longest queue time first. A model counts once every pod that answers has its intended instances."""
    found = [
        (model, load)
        for model, load in loads.items()
        if load.stays_over(decision.inputs.target)
        and (decision.inputs.rollout or decision.inputs.served_counts(model) == {decision.scaled(model).instances})
    ]
    return dict(sorted(found, key=lambda each: -each[1].queue_time))


def _max_instances(decision: ScalingDecision, model: str) -> int:
    most = decision.inputs.spec.max_instances.get(model, 0)
    is_fixed = decision.inputs.rollout or model in decision.inputs.fixed
    return 0 if is_fixed else min(most, decision.scaled(model).ceiling or most)


def _next_count(count: int, load: ModelLoad, most: int) -> int:
    """As many more as there are batches waiting, but never more than twice as many."""
    return min(count + max(math.ceil(count * min(load.waiting_batches, 1)), 1), most)


def _record_scale_up(decision: ScalingDecision, model: str, load: ModelLoad) -> ScalingDecision:
    """A step up soon after a step down doubles the delay before the next step down."""
    factor, scaled_down_at = decision.state.patience, decision.state.shrank_at
    if scaled_down_at is not None:
        is_soon = decision.inputs.now < scaled_down_at + 2 * decision.scale_down_delay
        factor = min(2 * factor, MAX_DELAY_FACTOR) if is_soon else 1
    decision = decision.with_model(model, strain=round(max(load.share, 0.05), 2))
    return decision.with_state(patience=factor, shrank_at=None, limited="")


def _queue_time_message(decision: ScalingDecision, model: str, load: ModelLoad) -> str:
    target = decision.inputs.spec.target_queue_time
    return f"Requests for {model} wait {load.queue_time * 1000:,.0f} ms in the queue, and the target is {target}"


def add_instances(decision: ScalingDecision) -> ScalingDecision | None:
    for model, load in _over_target(decision, decision.meter.over(BEFORE_INSTANCES)).items():
        before, first = decision.scaled(model).instances, max(load.shares, key=load.shares.__getitem__)
        if (after := _next_count(before, load, _max_instances(decision, model))) > before:
            execution, request = (round(each, 6) for each in _durations(load))
            boot = next(pod.boot for pod in decision.inputs.pods if pod.name == first)
            growth = ScaleUp(
                model=model,
                before=before,
                after=after,
                pod=first,
                boot=boot,
                since=decision.inputs.now,
                execution_seconds=execution,
                request_seconds=request,
            )
            message = f"{_queue_time_message(decision, model, load)}. Scaling it from {before} to {after} instances."
            decision = _record_scale_up(decision, model, load).with_state(growth=growth)
            return decision.with_event("InstancesAdded", message)
    return None


def add_pods(decision: ScalingDecision) -> ScalingDecision:
    """A pod takes a GPU and may take minutes to start, so the queue must be too long for the meter's whole window."""
    for model, load in _over_target(decision, decision.meter.recent).items():
        if _max_instances(decision, model) > decision.scaled(model).instances:
            continue
        if why_not := _why_no_more_pods(decision, load):
            return _limited(decision, f"Requests for {model} wait too long, but {why_not}")
        if len(decision.inputs.pods) != decision.replicas or any(pod.starting for pod in decision.inputs.pods):
            return decision
        count = _next_count(decision.replicas, load, decision.inputs.spec.max_replicas or 0)
        message = f"{_queue_time_message(decision, model, load)}. It can get no more instances"
        message += f", so scaling from {decision.replicas} to {count} pods."
        return _record_scale_up(decision, model, load).with_replicas(count).with_event("PodsAdded", message)
    recent = decision.meter.recent.values()
    is_idle = recent and all(load.queue_time <= decision.inputs.target for load in recent)
    return decision.with_state(limited="") if is_idle else decision


def _why_no_more_pods(decision: ScalingDecision, load: ModelLoad) -> str:
    if any(pod.unschedulable for pod in decision.inputs.pods):
        return "a pod cannot be scheduled. See `kubectl describe pods`."
    if decision.replicas >= (decision.inputs.spec.max_replicas or 0):
        if decision.inputs.rollout:
            return "no instances are added during a rollout, and no more pods are allowed. Raise maxReplicas."
        return "no more instances or pods can be added. Raise maxInstances or maxReplicas."
    if min(load.shares.values()) < IDLE * max(load.shares.values()):
        return "a pod is nearly idle, so another would not help. Have clients reconnect, or balance their requests."
    return ""


def _limited(decision: ScalingDecision, message: str) -> ScalingDecision:
    events = decision.events if message == decision.state.limited else (*decision.events, ("ScalingLimited", message))
    return replace(decision.with_state(limited=message), events=events)
