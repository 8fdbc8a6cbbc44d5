"""The order of scaling: instances are added before pods, and pods are removed before instances."""

from dataclasses import replace

from triton_operator.api.autoscaling import ScaledModel, ScalingState
from triton_operator.autoscaling import scale_down, scale_up
from triton_operator.autoscaling.decision import ScalingDecision, ScalingInput
from triton_operator.autoscaling.meter import Meter

SETTLING = 10.0  # for the Deployment to act, and the scheduler to try again


def decide(inputs: ScalingInput, state: ScalingState, meter: Meter) -> ScalingDecision:
    readings = {(each.name, model): reading for each in inputs.pods for model, reading in each.readings.items()}
    started = frozenset(pod.name for pod in inputs.pods if not pod.starting)
    decision = _within_limits(ScalingDecision(inputs, state, meter.with_readings(inputs.now, readings, started)))
    if inputs.rollout:
        held = replace(decision.with_state(growth=None), meter=replace(decision.meter, idle_windows={}))
        return scale_up.add_pods(held) if inputs.rollout == "in place" else _free_a_node(held.with_state(limited=""))
    step = scale_up.revert_failed(decision) or scale_up.continue_scale_up(decision) or scale_up.add_instances(decision)
    return step or _paused_if_idle(scale_down.step_down(scale_up.add_pods(decision)))


def _paused_if_idle(decision: ScalingDecision) -> ScalingDecision:
    """With nothing to take back, only a queue can lead to a step, and watching for one costs less than deciding."""
    inputs, state = decision.inputs, decision.state
    is_smallest = not (state.replicas or state.counts() or state.limited)
    if is_smallest and all(pod.readings for pod in inputs.pods) and decision.meter.has_no_queues(inputs.target):
        return replace(decision, meter=Meter(paused=True))
    return decision


def _free_a_node(decision: ScalingDecision) -> ScalingDecision:
    """A pod that the autoscaler added may be using the spare GPU that the user has kept for rollouts."""
    inputs, replicas = decision.inputs, decision.replicas
    running = sum(not pod.unschedulable for pod in inputs.pods)
    is_settled = not inputs.pod_is_terminating and inputs.now > (decision.state.shrank_at or 0) + SETTLING
    if running == len(inputs.pods) or replicas == inputs.min_replicas or not is_settled:
        return decision
    smaller = decision.with_replicas(min(replicas - 1, running)).with_state(shrank_at=inputs.now)
    message = f"Scaling from {replicas} to {smaller.replicas} pods, since a pod of the rollout cannot be scheduled."
    return smaller.with_event("PodsRemoved", message)


def _within_limits(decision: ScalingDecision) -> ScalingDecision:
    """The spec may have changed. A rollout keeps the instances that it began with."""
    inputs, policy, state = decision.inputs, decision.inputs.spec, decision.state
    decision = decision.with_replicas(min(decision.replicas, policy.max_replicas or 0))
    if inputs.rollout:
        return decision

    def fitted(name: str, model: ScaledModel) -> ScaledModel:
        added = state.counts().get(name, 0)
        is_default = not (added or state.growth) and all(pod.settled for pod in inputs.answering)
        least = inputs.configured[name] or min(inputs.served_counts(name) if is_default else (), default=model.least)
        model = model.replace(least=least, instances=max(least, min(added, policy.max_instances.get(name, 0))))
        is_current = state.revision == inputs.revision and inputs.now < (model.ceiling_until or 0)
        return model if is_current else model.replace(ceiling=None, ceiling_until=None)

    models = {name: fitted(name, model) for name, model in state.models.items() if name in inputs.configured}
    growth = state.growth
    allowed = growth and growth.model in models and growth.after <= policy.max_instances.get(growth.model, 0)
    return decision.with_state(models=models, growth=growth if allowed else None, revision=inputs.revision)
