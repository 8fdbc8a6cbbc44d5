"""Instances first and pods second on the way up, and pods first on the way down."""

from dataclasses import replace

from triton_operator.api.autoscaling import ScaledModel
from triton_operator.autoscaling import growing, shrinking
from triton_operator.autoscaling.scene import Scene


def decide(scene: Scene) -> Scene:
    """The scene with its new state and meter."""
    readings = {(each.name, model): reading for each in scene.members for model, reading in each.readings.items()}
    scene = _within_limits(replace(scene, meter=scene.meter.fed(scene.now, readings)))
    if scene.rollout:
        held = replace(scene.with_state(growth=None), meter=replace(scene.meter, calm_since=None))
        if scene.rollout == "in place":
            return growing.add_pods(held) or held
        # Pods that wait for a GPU would take the one that the next new pod needs.
        running = sum(not member.no_room for member in scene.members)
        return held.with_pods(min(held.pods, running)) if running < len(scene.members) else held
    return (
        growing.retreat(scene)
        or growing.follow(scene)
        or growing.add_instances(scene)
        or growing.add_pods(scene)
        or shrinking.shrink(scene)
    )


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
        model = model.but(least=least, instances=max(least, min(added, policy.max_instances.get(name, 0))))
        is_current = state.revision == scene.revision and scene.now < (model.ceiling_until or 0)
        return model if is_current else model.but(ceiling=None, ceiling_until=None)

    models = {name: fitted(name, model) for name, model in state.models.items() if name in scene.configured}
    growth = state.growth
    allowed = growth and growth.model in models and growth.after <= policy.max_instances.get(growth.model, 0)
    return scene.with_state(models=models, growth=growth if allowed else None, revision=scene.revision)
