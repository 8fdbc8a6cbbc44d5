"""The order of scaling: instances are added before pods, and pods are removed before instances."""

from dataclasses import replace

from triton_operator.api.autoscaling import ScaledModel, ScalingState
from triton_operator.autoscaling import scale_down, scale_up
from triton_operator.autoscaling.decision import ScalingDecision, ScalingInput
from triton_operator.autoscaling.meter import Meter

SETTLING = 10.0  # for the Deployment to act, and the scheduler to try again


def decide(given: ScalingInput, state: ScalingState, meter: Meter) -> ScalingDecision:
    readings = {(each.name, model): reading for each in given.pods for model, reading in each.readings.items()}
    started = frozenset(pod.name for pod in given.pods if not pod.starting)
    decision = _within_limits(ScalingDecision(given, state, meter.with_readings(given.now, readings, started)))
    if given.rollout:
        held = replace(decision.with_state(growth=None), meter=replace(decision.meter, idle_windows={}))
        return scale_up.add_pods(held) if given.rollout == "in place" else _free_a_node(held.with_state(limited=""))
    step = scale_up.revert_failed(decision) or scale_up.continue_scale_up(decision) or scale_up.add_instances(decision)
    return step or scale_down.step_down(scale_up.add_pods(decision))


def _free_a_node(decision: ScalingDecision) -> ScalingDecision:
    """A pod that the autoscaler added may be using the spare GPU that the user has kept for rollouts."""
    given, replicas = decision.given, decision.replicas
    running = sum(not pod.unschedulable for pod in given.pods)
    is_settled = not given.pod_is_terminating and given.now > (decision.state.shrank_at or 0) + SETTLING
    if running == len(given.pods) or replicas == given.min_replicas or not is_settled:
        return decision
    smaller = decision.with_replicas(min(replicas - 1, running)).with_state(shrank_at=given.now)
    message = f"Scaling from {replicas} to {smaller.replicas} pods, since a pod of the rollout cannot be scheduled."
    return smaller.with_event("PodsRemoved", message)


def _within_limits(decision: ScalingDecision) -> ScalingDecision:
    """The spec may have changed. A rollout keeps the instances that it began with."""
    given, policy, state = decision.given, decision.given.spec, decision.state
    decision = decision.with_replicas(min(decision.replicas, policy.max_replicas or 0))
    if given.rollout:
        return decision

    def fitted(name: str, model: ScaledModel) -> ScaledModel:
        added = state.counts().get(name, 0)
        is_default = not (added or state.growth) and all(pod.settled for pod in given.answering)
        least = given.configured[name] or min(given.served_counts(name) if is_default else (), default=model.least)
        model = model.replace(least=least, instances=max(least, min(added, policy.max_instances.get(name, 0))))
        is_current = state.revision == given.revision and given.now < (model.ceiling_until or 0)
        return model if is_current else model.replace(ceiling=None, ceiling_until=None)

    models = {name: fitted(name, model) for name, model in state.models.items() if name in given.configured}
    growth = state.growth
    allowed = growth and growth.model in models and growth.after <= policy.max_instances.get(growth.model, 0)
    return decision.with_state(models=models, growth=growth if allowed else None, revision=given.revision)
