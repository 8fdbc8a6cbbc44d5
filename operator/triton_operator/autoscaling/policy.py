"""Instances first and pods second on the way up, and pods first on the way down."""

from dataclasses import replace

from triton_operator.api.autoscaling import ScaledModel
from triton_operator.autoscaling import growing, shrinking
from triton_operator.autoscaling.scene import Scene

SETTLING = 10.0  # for the Deployment to act, and the scheduler to try again


def decide(scene: Scene) -> Scene:
    """The scene with its new state and meter."""
    readings = {(each.name, model): reading for each in scene.members for model, reading in each.readings.items()}
    started = frozenset(member.name for member in scene.members if not member.starting)
    scene = _within_limits(replace(scene, meter=scene.meter.fed(scene.now, readings, started)))
    if scene.rollout:
        held = replace(scene.with_state(growth=None), meter=replace(scene.meter, calms={}))
        return growing.add_pods(held) if scene.rollout == "in place" else _making_room(held.with_state(limited=""))
    step = growing.retreat(scene) or growing.follow(scene) or growing.add_instances(scene)
    return step or shrinking.shrink(growing.add_pods(scene))


def _making_room(scene: Scene) -> Scene:
    """An added pod may hold the spare GPU that the user has kept for rollouts."""
    running = sum(not member.no_room for member in scene.members)
    is_settled = not scene.leaving and scene.now > (scene.state.shrank_at or 0) + SETTLING
    if running == len(scene.members) or scene.pods == scene.least_pods or not is_settled:
        return scene
    smaller = scene.with_pods(min(scene.pods - 1, running)).with_state(shrank_at=scene.now)
    return smaller.saying("PodsRemoved", f"A new pod finds no node: pods go from {scene.pods} to {smaller.pods}.")


def _within_limits(scene: Scene) -> Scene:
    """The spec may have changed. A rollout keeps the instances that it began with."""
    policy, state = scene.policy, scene.state
    scene = scene.with_pods(min(scene.pods, policy.max_replicas or 0))
    if scene.rollout:
        return scene

    def fitted(name: str, model: ScaledModel) -> ScaledModel:
        added = state.counts().get(name, 0)
        is_tritons_own = not (added or state.growth) and all(member.settled for member in scene.answering)
        least = scene.configured[name] or min(scene.served(name) if is_tritons_own else (), default=model.least)
        model = model.replace(least=least, instances=max(least, min(added, policy.max_instances.get(name, 0))))
        is_current = state.revision == scene.revision and scene.now < (model.ceiling_until or 0)
        return model if is_current else model.replace(ceiling=None, ceiling_until=None)

    models = {name: fitted(name, model) for name, model in state.models.items() if name in scene.configured}
    growth = state.growth
    allowed = growth and growth.model in models and growth.after <= policy.max_instances.get(growth.model, 0)
    return scene.with_state(models=models, growth=growth if allowed else None, revision=scene.revision)
