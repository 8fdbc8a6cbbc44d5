"""Steps down: by half at most, and only to a size that the busiest moment of a long calm would have fitted."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from triton_operator.autoscaling.meter import MEMORY, Calm, Demand
from triton_operator.autoscaling.scene import Scene

HEADROOM = 0.7  # of the target, and of the share of busy time at which a queue was last too long
_ENOUGH = "Fewer would have been enough for a while"

Demands = Mapping[str, Demand]
Step = Callable[[Scene, Demands], Scene | None]


def shrink(scene: Scene) -> Scene:
    recent, calms = scene.meter.over(MEMORY), {}
    demands = {model: figures.demand for model, figures in recent.items() if figures.queue_time <= scene.target}
    for what, step in _open_steps(scene, recent.keys(), demands).items():
        if step(scene, demands) is None:
            continue
        since, peaks = scene.meter.calms.get(what) or Calm(scene.now, demands)
        peaks = {model: max(demand, peaks.get(model, demand)) for model, demand in demands.items()}
        if scene.now < since + scene.wait:
            calms[what] = Calm(since, peaks)
        elif smaller := step(scene, peaks):
            scene = smaller.with_state(shrank_at=scene.now)
    return replace(scene, meter=replace(scene.meter, calms=calms))


def _open_steps(scene: Scene, models: Collection[str], demands: Demands) -> dict[str, Step]:
    """Pods go first. A model gives up instances before that only if another needs the pods anyway."""
    # A pod that does not answer may be the busy one. One that has never started may be the one to take back.
    is_known = len(scene.members) == scene.pods and all(each.readings or each.starting for each in scene.members)
    if not (models and is_known):
        return {}
    if scene.pods == scene.least_pods:
        return {model: partial(_fewer_instances, model) for model in demands}
    needing = {m for m in models if m not in demands or not _fits(scene, m, demands[m], pods=scene.pods - 1)}
    return {m: partial(_fewer_instances, m) for m in demands if needing - {m}} if needing else {"": _fewer_pods}


def _fits(scene: Scene, model: str, demand: Demand, *, pods: int = 0, count: int = 0) -> bool:
    """The wait is Sakasegawa's estimate, for random arrivals at instances that always take equally long."""
    scaled = scene.scaled(model)
    pods, count = pods or len(scene.answering), count or scaled.instances
    share = demand.share * len(scene.answering) * scaled.instances / (pods * count)
    if share > scaled.strain * HEADROOM:
        return False
    wait: float = demand.execution_seconds / 2 * share ** (math.sqrt(2 * (count + 1)) - 1) / (count * (1 - share))
    return wait <= scene.target * HEADROOM


def _steps(present: int, least: int) -> range:
    return range(max(least, math.ceil(present / 2)), present)


def _fewer_pods(scene: Scene, demands: Demands) -> Scene | None:
    for pods in _steps(scene.pods, scene.least_pods):
        if all(_fits(scene, model, demand, pods=pods) for model, demand in demands.items()):
            return scene.with_pods(pods).saying("PodsRemoved", f"{_ENOUGH}: pods go from {scene.pods} to {pods}.")
    return None


def _fewer_instances(model: str, scene: Scene, demands: Demands) -> Scene | None:
    scaled = scene.scaled(model)
    for count in _steps(scaled.instances, scaled.least):
        if _fits(scene, model, demands[model], count=count):
            message = f"{_ENOUGH}: instances of {model} go from {scaled.instances} to {count}."
            return scene.with_model(model, instances=count).saying("InstancesRemoved", message)
    return None
