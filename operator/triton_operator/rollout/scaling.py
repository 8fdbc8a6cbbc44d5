"""The autoscaler's turn in a decision: what it sees of the pods, and what it changes in the world."""

from dataclasses import replace
from typing import Literal

from triton_operator.api.autoscaling import ScalingState
from triton_operator.autoscaling import policy
from triton_operator.autoscaling.meter import Meter, Reading
from triton_operator.autoscaling.scene import Member, Scene
from triton_operator.protocol.server_state import Usage
from triton_operator.revisions.layouts import Stage
from triton_operator.rollout.goals import Goals
from triton_operator.rollout.pod_status import NO_ROOM, OUT_OF_MEMORY
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.world import World

_WARNINGS = ("InstancesFailed", "InstancesDidNotHelp", "ScalingLimited")


def scale(goals: Goals) -> Goals:
    world, good = goals.world, goals.world.good
    if not (world.spec.autoscaling or world.scaling):
        return goals
    if world.frozen:
        return Goals(replace(world, meter=Meter()))
    if good is None or world.spec.replicas == 0 or (world.spec.autoscaling is None and not _rollout(world)):
        return Goals(replace(world.with_status(autoscaling=None), meter=Meter())) if world.scaling else goals
    if world.spec.autoscaling is None:
        return goals
    scene = policy.decide(
        Scene(
            now=world.now,
            policy=world.spec.autoscaling,
            state=world.scaling or ScalingState(),
            meter=world.meter,
            least_pods=world.spec.replicas,
            revision=good.id,
            configured={
                model.name: next((max(group.count, 0) for group in model.parsed.instance_group), 0)
                for model in good.models
                if not model.members
            },
            members=[_member(goals, pod) for pod in world.pods],
            rollout=_rollout(world),
            leaving=len(world.pods) < len(world.all_pods),
        )
    )
    world = replace(world.with_status(autoscaling=scene.state), meter=scene.meter)
    for reason, message in scene.said:
        world = world.noting(reason, message, warning=reason in _WARNINGS)
    return Goals(world)


def _rollout(world: World) -> Literal["", "in place", "on new pods"]:
    if world.at_rest:
        return ""
    return "on new pods" if world.candidate and not world.in_place else "in place"


def _member(goals: Goals, pod: Pod) -> Member:
    served, stage = pod.served if pod.ready else None, goals.of(pod)
    readings = {
        name: Reading(
            count=versions[max(versions)].instances[0],
            usage=Usage.total(version.usage for version in versions.values()),
            waiting=served.waiting.get(name, 0),
        )
        for name, versions in (served.models.items() if served else ())
        if served and versions[max(versions)].instances and goals.world.good and goals.world.good.model(name)
    }
    return Member(
        name=pod.name,
        boot=pod.page.boot if pod.page else pod.assignment.boot,
        readings=readings,
        settled=stage is None or pod.serves(stage.layout),
        starting=not pod.ready and pod.last_exit is None,
        no_room=pod.trouble is not None and pod.trouble.failure.reason in NO_ROOM,
        refusals=_refusals(pod, stage),
    )


def _refusals(pod: Pod, stage: Stage | None) -> dict[str, str]:
    if stage is None or pod.assignment.layout != stage.layout.id:
        return {}
    if pod.last_exit and pod.last_exit.reason == OUT_OF_MEMORY and (pod.restarted or pod.trouble):
        return {folder.name: f"Triton ran out of memory on pod {pod.name}." for folder in stage.layout.folders}
    failure = pod.outcome.failure if pod.outcome and pod.served else None
    return {folder.name: failure.message for folder in stage.layout.folders if failure and pod.differs(folder)}
