"""The decision: what the cluster should hold, and what to do to each pod."""

from collections.abc import Mapping
from dataclasses import dataclass

from triton_operator.api.base import digest
from triton_operator.api.status import Phase, Status
from triton_operator.autoscaling.meter import INTERVAL
from triton_operator.protocol.locations import queries_of
from triton_operator.protocol.manifest import MANIFEST_KEY
from triton_operator.revisions.layouts import Stage, catalogue, config_map_data
from triton_operator.rollout import actions
from triton_operator.rollout.actions import Action
from triton_operator.rollout.faults import idle_for
from triton_operator.rollout.fetching import listing_request_of
from triton_operator.rollout.goals import Goals
from triton_operator.rollout.phases import advance
from triton_operator.rollout.report import report
from triton_operator.rollout.scaling import scale
from triton_operator.rollout.world import World
from triton_operator.workloads.objects import Pods

AT_REST = 30.0  # how often servers are asked whether they still serve what they should
UNDER_WAY = 1.0
WITHOUT_PODS = 600.0  # all else is watched


@dataclass(frozen=True)
class Plan:
    world: World  # with the state that was reached, its revisions and its events
    status: Status
    config_map: Mapping[str, str]
    queries: Mapping[str, str]  # of URLs, for the Secret
    deployment: Pods | None  # None leaves it as it is
    actions: list[Action]
    again: float  # when to look again, since neither agents nor servers can be watched


def decide(observed: World) -> Plan:
    goals = scale(advance(observed))
    world = goals.world
    stages = {pod.name: actions.next_stage(goals, pod) for pod in world.pods}
    config_map = _config_map(goals, [stage for stage in stages.values() if stage])
    manifest = digest(config_map[MANIFEST_KEY])

    todo: list[Action] = []
    for pod in () if world.frozen else world.pods:
        assign = actions.for_agent(goals, pod, stages[pod.name], manifest)
        todo += [assign] if assign else []
        moving = assign is not None and assign.assignment.serial != pod.assignment.serial
        if not moving and (call := actions.for_server(goals, pod, stages[pod.name])):
            todo.append(call)

    status = report(goals, manifest)
    serving = world.attempt is None or any(pod.ready for pod in world.pods)
    extra = world.replicas - world.spec.replicas + actions.extra_pods(world)
    pods = Pods(goals.template, serving, extra) if goals.template else None
    return Plan(world, status, config_map, _queries(goals), pods, todo, _again(world, status, manifest))


def _config_map(goals: Goals, in_use: list[Stage]) -> dict[str, str]:
    world = goals.world
    candidate = world.candidate if goals.candidate else None
    stages = [goals.start, goals.good, goals.candidate, goals.trial.stage if goals.trial else None, *in_use]
    revisions = [world.good, candidate, *goals.kept]
    manifest, texts = catalogue(filter(None, stages), filter(None, revisions))
    if world.good and goals.start:
        manifest = manifest.replace(start={world.good.template.id: goals.start.layout.id})
    if candidate and goals.candidate:
        manifest = manifest.replace(prefetch={candidate.template.id: goals.candidate.layout.id})
    if world.attempt and world.phase is Phase.RESOLVING and world.spec.uris():
        manifest = manifest.replace(listing_request=listing_request_of(world.spec, world.attempt.id))
    return config_map_data(manifest, texts)


def _queries(goals: Goals) -> dict[str, str]:
    """Those of the spec, which a candidate shares, and of every other revision in the manifest."""
    revisions = filter(None, [goals.world.good, goals.world.candidate, *goals.kept])
    earlier = {key: query for revision in revisions for key, query in revision.queries.items()}
    return earlier | queries_of(goals.world.spec.models.values())


def _usual_wait(world: World, status: Status) -> float:
    if not status.is_true("Reconciling"):
        return AT_REST if world.all_pods or world.spec.replicas else WITHOUT_PODS
    if any(pod.trouble is None or pod.page for pod in world.all_pods):
        return UNDER_WAY
    # No pod can run, and a watch tells when one can. Only a deadline is left to look out for.
    return min(max(idle_for(world) / 5, UNDER_WAY), AT_REST) if world.attempt else AT_REST


def _again(world: World, status: Status, manifest: str) -> float:
    """The end of a call, and an agent's prompt answer, bring the next pass sooner."""
    waits = [_usual_wait(world, status)]
    if world.spec.autoscaling and world.pods and world.good and not world.frozen:
        waits.append(max(world.meter.at + INTERVAL - world.now, INTERVAL / 10))
    waits += [keeping.until - world.now for keeping in world.state.keeping]
    for pod in () if world.frozen else world.pods:
        if pod.page and (not pod.heard or pod.page.manifest != manifest):
            waits.append(max(UNDER_WAY, (world.now - pod.assignment.at) / 5))
        if pod.trouble is None and not pod.live:
            waits.append(UNDER_WAY / 2)
        if pod.work.hung or (pod.live and pod.to_load() and world.good):
            waits.append(UNDER_WAY * 5)
    return max(0, min(waits))
