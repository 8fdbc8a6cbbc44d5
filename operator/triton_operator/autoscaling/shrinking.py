"""Steps down: by half at most, and only to a size that the busiest moment of a long calm would have fitted."""

import math
from collections.abc import Mapping
from dataclasses import replace

from triton_operator.autoscaling.meter import MEMORY, Demand
from triton_operator.autoscaling.scene import Scene

HEADROOM = 0.7  # of the target, and of the share of busy time at which a queue was last too long


def shrink(scene: Scene) -> Scene:
    meter, recent = scene.meter, scene.meter.over(MEMORY)
    demands = {model: figures.demand for model, figures in recent.items()}
    # A pod that does not answer may be the busy one. One that has never started may be the one to take back.
    is_known = len(scene.members) == scene.pods and all(each.readings or each.starting for each in scene.members)
    is_calm = all(figures.queue_time <= scene.target for figures in recent.values())
    if not (recent and is_known and is_calm and _smaller(scene, demands)):
        return replace(scene, meter=replace(meter, calm_since=None))
    if meter.calm_since is None:
        return replace(scene, meter=replace(meter, calm_since=scene.now, peaks=demands))
    peaks = {model: max(demand, meter.peaks[model]) for model, demand in demands.items()}
    if scene.now < meter.calm_since + scene.wait:
        return replace(scene, meter=replace(meter, peaks=peaks))
    smaller = _smaller(scene, peaks)
    scene = smaller.with_state(shrank_at=scene.now) if smaller else scene
    return replace(scene, meter=replace(meter, calm_since=None, ticks=()))


def _fits(scene: Scene, model: str, demand: Demand, pods: int, count: int) -> bool:
    """The wait is Sakasegawa's estimate, for random arrivals at instances that always take equally long."""
    scaled = scene.scaled(model)
    share = demand.share * len(scene.answering) * scaled.instances / (pods * count)
    if share > scaled.strain * HEADROOM:
        return False
    wait: float = demand.execution_seconds / 2 * share ** (math.sqrt(2 * (count + 1)) - 1) / (count * (1 - share))
    return wait <= scene.target * HEADROOM


def _steps(present: int, least: int) -> range:
    return range(max(least, math.ceil(present / 2)), present)


def _smaller(scene: Scene, demands: Mapping[str, Demand]) -> Scene | None:
    enough = "Fewer would have been enough for a while"
    for pods in _steps(scene.pods, scene.least_pods):
        if all(_fits(scene, model, each, pods, scene.scaled(model).instances) for model, each in demands.items()):
            return scene.with_pods(pods).saying("PodsRemoved", f"{enough}: pods go from {scene.pods} to {pods}.")
    smaller = scene
    for model, demand in demands.items() if scene.pods == scene.least_pods else ():
        scaled = scene.scaled(model)
        counts = (n for n in _steps(scaled.instances, scaled.least) if _fits(scene, model, demand, scene.pods, n))
        if count := next(counts, None):
            message = f"{enough}: instances of {model} go from {scaled.instances} to {count}."
            smaller = smaller.with_model(model, instances=count).saying("InstancesRemoved", message)
    return None if smaller is scene else smaller
