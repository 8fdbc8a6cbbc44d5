"""Steps up, and the way back from instances that do no good."""

import math
from dataclasses import replace

from triton_operator.api.autoscaling import ScaleUp
from triton_operator.autoscaling.meter import MEMORY, Figures
from triton_operator.autoscaling.scene import Reason, Scene

BEFORE_INSTANCES = 2.0  # seconds over the target
BEFORE_PODS = MEMORY  # a pod takes a GPU, and may take minutes
SILENCE = 30.0
CEILING_LASTS = 3600.0
LEAST_GAIN = 0.3  # of what the added instances would bring if they had nothing to share
LEAST_EXECUTIONS = 2
IDLE = 0.3
MOST_PATIENCE = 8


def retreat(scene: Scene) -> Scene | None:
    growth = scene.state.growth
    for member in scene.members:
        refusals = dict(member.refusals)
        if growth and member.name == growth.pod and member.boot != growth.boot:
            refusals.setdefault(growth.model, f"Triton restarted on pod {member.name}.")
        if growth and member.name == growth.pod and not member.readings and scene.now > growth.since + SILENCE:
            refusals.setdefault(growth.model, f"pod {member.name} has stopped answering.")
        for model, why in refusals.items():
            if failed := scene.state.counts(member.name).get(model):
                back = growth.before if growth and growth.model == model else failed - 1
                message = f"{model} goes back to {back}, since {failed} instances failed: {why}"
                return _capped(scene, model, back, failed - 1, "InstancesFailed", message)
    return None


def follow(scene: Scene) -> Scene | None:
    """Added instances go to one pod, since too many can kill a server; then to all; and then they are judged."""
    if (growth := scene.state.growth) is None:
        return None
    model = growth.model
    if scene.scaled(model).instances < growth.after:
        if (first := next((each for each in scene.members if each.name == growth.pod), None)) is None:
            return scene.with_state(growth=None)
        has_them = model in first.readings and first.readings[model].count == growth.after
        return scene.with_model(model, instances=growth.after) if has_them else scene
    figures = scene.meter.over(BEFORE_INSTANCES).get(model)
    if figures is None or scene.served(model) != {growth.after}:
        return scene
    if _has_helped(growth, figures):
        scene = scene.with_state(growth=None)
        return add_instances(scene) or scene
    message = f"{model} goes back to {growth.before}, since {growth.after} instances only slowed each other down."
    return _capped(scene, model, growth.before, growth.before, "InstancesDidNotHelp", message)


def _paces(figures: Figures) -> tuple[float, float]:
    total = figures.total
    if min(total.executions, total.requests) < LEAST_EXECUTIONS:
        return 0, 0
    return total.busy / total.executions, total.busy / total.requests


def _has_helped(growth: ScaleUp, figures: Figures) -> bool:
    """Queue time cannot tell: instances that share a full device only move the wait into their executions.

    Larger batches also make an execution slower, and smaller ones a request, so both must have slowed down.
    """
    more = growth.after / growth.before
    paces = zip((growth.execution_seconds, growth.request_seconds), _paces(figures), strict=True)
    return any(not (old and new) or more * old / new >= 1 + (more - 1) * LEAST_GAIN for old, new in paces)


def _capped(scene: Scene, model: str, count: int, ceiling: int, reason: Reason, message: str) -> Scene:
    scene = scene.with_model(model, instances=count, ceiling=ceiling, ceiling_until=scene.now + CEILING_LASTS)
    return scene.with_state(growth=None).saying(reason, message)


def _over_target(scene: Scene, seconds: float) -> dict[str, Figures]:
    """The worst first. Figures count once every pod that answers has what it should have."""
    found = [
        (model, figures)
        for model, figures in scene.meter.over(seconds).items()
        if figures.stays_over(scene.target)
        and (scene.rollout or scene.served(model) == {scene.scaled(model).instances})
    ]
    return dict(sorted(found, key=lambda each: -each[1].queue_time))


def _most_instances(scene: Scene, model: str) -> int:
    most = scene.policy.max_instances.get(model, 0)
    return 0 if scene.rollout else min(most, scene.scaled(model).ceiling or most)


def _enough(count: int, figures: Figures, most: int) -> int:
    """As many more as there are batches waiting, but never more than twice as many."""
    return min(count + max(math.ceil(count * min(figures.wanting, 1)), 1), most)


def _grown(scene: Scene, model: str, figures: Figures) -> Scene:
    state = scene.state
    patience = state.patience
    if state.shrank_at is not None:
        patience = min(2 * patience, MOST_PATIENCE) if scene.now < state.shrank_at + 2 * scene.wait else 1
    scene = scene.with_model(model, strain=round(max(figures.share, 0.05), 2))
    return scene.with_state(patience=patience, shrank_at=None, limited="")


def _because(scene: Scene, model: str, figures: Figures) -> str:
    return f"Requests for {model} wait {figures.queue_time * 1000:,.0f} ms, against {scene.policy.target_queue_time}"


def add_instances(scene: Scene) -> Scene | None:
    for model, figures in _over_target(scene, BEFORE_INSTANCES).items():
        before, first = scene.scaled(model).instances, max(figures.shares, key=figures.shares.__getitem__)
        if (after := _enough(before, figures, _most_instances(scene, model))) > before:
            execution, request = (round(each, 6) for each in _paces(figures))
            boot = next(member.boot for member in scene.members if member.name == first)
            growth = ScaleUp(
                model=model,
                before=before,
                after=after,
                pod=first,
                boot=boot,
                since=scene.now,
                execution_seconds=execution,
                request_seconds=request,
            )
            message = f"{_because(scene, model, figures)}: its instances go from {before} to {after}."
            return _grown(scene, model, figures).with_state(growth=growth).saying("InstancesAdded", message)
    return None


def add_pods(scene: Scene) -> Scene:
    for model, figures in _over_target(scene, BEFORE_PODS).items():
        if _most_instances(scene, model) > scene.scaled(model).instances:
            continue
        if why_not := _obstacle(scene, figures):
            return _limited(scene, f"Requests for {model} wait too long, but {why_not}")
        if len(scene.members) != scene.pods or any(member.starting for member in scene.members):
            return scene
        count = _enough(scene.pods, figures, scene.policy.max_replicas or 0)
        message = f"{_because(scene, model, figures)}, and it can get no more instances"
        message += f": pods go from {scene.pods} to {count}."
        return _grown(scene, model, figures).with_pods(count).saying("PodsAdded", message)
    is_calm = (recent := scene.meter.over(MEMORY)) and all(f.queue_time <= scene.target for f in recent.values())
    return scene.with_state(limited="") if is_calm else scene


def _obstacle(scene: Scene, figures: Figures) -> str:
    if any(member.no_room for member in scene.members):
        return "a pod finds no node. See `kubectl describe pods`."
    if scene.pods >= (scene.policy.max_replicas or 0):
        if scene.rollout:
            return "instances are held until the rollout ends, and it can get no more pods. Raise maxReplicas."
        return "it can get no more instances or pods. Raise maxInstances or maxReplicas."
    if min(figures.shares.values()) < IDLE * max(figures.shares.values()):
        return "a pod is nearly idle, so another would not help. Have clients reconnect, or balance their requests."
    return ""


def _limited(scene: Scene, message: str) -> Scene:
    said = scene.said if message == scene.state.limited else (*scene.said, ("ScalingLimited", message))
    return replace(scene.with_state(limited=message), said=said)
