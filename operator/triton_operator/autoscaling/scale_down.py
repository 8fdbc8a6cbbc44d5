"""Removes pods and instances: at most half at a time, and only if the peak of a long quiet period would still fit."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from triton_operator.autoscaling.decision import ScalingDecision
from triton_operator.autoscaling.meter import Demand, IdleWindow

HEADROOM = 0.7  # of the target, and of the share of busy time at which a queue was last too long
_LOW_LOAD = "The load has been low"

_Demands = Mapping[str, Demand]
_Step = Callable[[ScalingDecision, _Demands], ScalingDecision | None]


def step_down(decision: ScalingDecision) -> ScalingDecision:
    recent, idle_windows = decision.meter.recent, {}
    demands = {model: load.demand for model, load in recent.items() if load.queue_time <= decision.inputs.target}
    for what, step in _possible_steps(decision, recent.keys(), demands).items():
        if step(decision, demands) is None:
            continue
        since, peaks = decision.meter.idle_windows.get(what) or IdleWindow(decision.inputs.now, demands)
        peaks = {model: max(demand, peaks.get(model, demand)) for model, demand in demands.items()}
        if decision.inputs.now < since + decision.scale_down_delay:
            idle_windows[what] = IdleWindow(since, peaks)
        elif smaller := step(decision, peaks):
            decision = smaller.with_state(shrank_at=decision.inputs.now)
    return replace(decision, meter=replace(decision.meter, idle_windows=idle_windows))


def _possible_steps(decision: ScalingDecision, models: Collection[str], demands: _Demands) -> dict[str, _Step]:
    """Pods go first. A model gives up instances before that only if another needs the pods anyway."""
    # A pod that does not answer may be the busy one. One that has never started may be the one to take back.
    is_known = len(decision.inputs.pods) == decision.replicas and all(
        each.readings or each.starting for each in decision.inputs.pods
    )
    if not (models and is_known):
        return {}
    if decision.replicas == decision.inputs.min_replicas:
        return {model: partial(_fewer_instances, model) for model in demands}
    needing = {m for m in models if m not in demands or not _fits(decision, m, demands[m], pods=decision.replicas - 1)}
    return {m: partial(_fewer_instances, m) for m in demands if needing - {m}} if needing else {"": _fewer_pods}


def _fits(decision: ScalingDecision, model: str, demand: Demand, *, pods: int = 0, count: int = 0) -> bool:
    """The wait is Sakasegawa's estimate, for random arrivals at instances that always take equally long."""
    scaled = decision.scaled(model)
    pods, count = pods or len(decision.inputs.answering), count or scaled.instances
    share = demand.share * len(decision.inputs.answering) * scaled.instances / (pods * count)
    if share > scaled.strain * HEADROOM:
        return False
    wait: float = demand.execution_seconds / 2 * share ** (math.sqrt(2 * (count + 1)) - 1) / (count * (1 - share))
    return wait <= decision.inputs.target * HEADROOM


def _steps(present: int, least: int) -> range:
    return range(max(least, math.ceil(present / 2)), present)


def _fewer_pods(decision: ScalingDecision, demands: _Demands) -> ScalingDecision | None:
    for pods in _steps(decision.replicas, decision.inputs.min_replicas):
        if all(_fits(decision, model, demand, pods=pods) for model, demand in demands.items()):
            return decision.with_replicas(pods).with_event(
                "PodsRemoved", f"{_LOW_LOAD}, so scaling from {decision.replicas} to {pods} pods."
            )
    return None


def _fewer_instances(model: str, decision: ScalingDecision, demands: _Demands) -> ScalingDecision | None:
    scaled = decision.scaled(model)
    for count in () if model in decision.inputs.fixed else _steps(scaled.instances, scaled.least):
        if _fits(decision, model, demands[model], count=count):
            message = f"{_LOW_LOAD}, so scaling {model} from {scaled.instances} to {count} instances."
            return decision.with_model(model, instances=count).with_event("InstancesRemoved", message)
    return None
