"""The one next thing to do to a pod, as a value."""

from dataclasses import dataclass

from triton_operator.api.base import pod_count
from triton_operator.api.status import Phase
from triton_operator.protocol.manifest import Assignment, ModelFolder
from triton_operator.revisions.layouts import Stage, bridge
from triton_operator.revisions.trial import Subject, subject
from triton_operator.rollout.goals import Goals
from triton_operator.rollout.pod_status import NO_ROOM
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.steps import checks_are_due
from triton_operator.rollout.world import World

FIRST_NUDGE = 2.0  # then twice as long each time
RELOAD_AFTER = 1.0  # a model that was unloaded behind the operator's back
RETRY_AFTER = 30.0  # last good, when it failed to load


@dataclass(frozen=True)
class Assign:
    pod: Pod
    assignment: Assignment


@dataclass(frozen=True)
class Load:
    """Load folders in order, send requests to those on trial, then unload."""

    pod: Pod
    folders: list[ModelFolder]
    unload: list[str]
    subjects: tuple[Subject, ...] = ()
    counts: bool = True  # false for a mere repeat, which says nothing about the assignment


@dataclass(frozen=True)
class Check:
    pod: Pod
    subjects: tuple[Subject, ...]


@dataclass(frozen=True)
class Replace:
    pod: Pod


Action = Assign | Load | Check | Replace


def next_stage(goals: Goals, pod: Pod) -> Stage | None:
    """What the pod's disk should hold next. None while it must not change, since Triton may be reading it."""
    goal = goals.of(pod)
    if goal is None or pod.served is None or not pod.live or pod.busy:
        return None
    stage = bridge(goal, pod.disk, pod.served)
    # Readiness goes by version numbers, so it would take what an earlier trial left for the goal.
    left = (stage.layout.folder(name) for name in pod.served.models)
    if pod.disk.unready and any(folder is None or pod.differs(folder) for folder in left):
        return Stage(stage.layout.replace(unready=True), stage.configs)
    return stage


def for_agent(goals: Goals, pod: Pod, stage: Stage | None, manifest: str) -> Assign | None:
    world, page, old = goals.world, pod.page, pod.assignment
    if page is None:
        return None
    new = old
    if stage is not None:
        attempt = world.attempt.id if world.attempt and goals.is_picked(pod) else ""
        asked = old.layout if old.boot == page.boot else page.layout.id
        if asked != stage.layout.id or attempt not in ("", old.attempt):
            new = new.replace(serial=old.serial + 1, layout=stage.layout.id, boot=page.boot, attempt=attempt)
    if world.attempt and pod is goals.surveyor:
        new = new.replace(listing_request=world.attempt.id)
    if new != old or manifest not in (page.manifest, old.manifest):
        return Assign(pod, new.replace(manifest=manifest, resends=0, at=world.now))
    # The kubelet may have refreshed the volume before it knew of the new ConfigMap.
    if page.manifest != manifest and world.now > old.at + FIRST_NUDGE * 2 ** min(old.resends, 10):
        return Assign(pod, old.replace(resends=old.resends + 1, at=world.now))
    return None


def for_server(goals: Goals, pod: Pod, stage: Stage | None) -> Load | Check | Replace | None:
    world = goals.world
    if pod.work.hung:
        return Replace(pod) if _may_replace(goals, pod) else None
    if not pod.live or pod.work.loading:
        return None
    if pod.disk.unready and pod.ready:
        return None  # it takes traffic until several of its probes have failed
    if pod.unsure:
        return Load(pod, pod.disk.folders, [], counts=False)
    if stage is None or not pod.heard or pod.disk.id != stage.layout.id:
        return None
    if goals.trial and goals.is_picked(pod) and stage.layout.id == goals.trial.stage.layout.id:
        subjects, unload = tuple(goals.trial.subjects), [*goals.trial.unload, *pod.to_unload()]
        return None if pod.outcome else Load(pod, pod.to_load(), unload, subjects)
    if not pod.serves(stage.layout):
        return Load(pod, pod.to_load(), pod.to_unload()) if _may_load(world, pod) else None
    if world.candidate and not pod.work.checking and checks_are_due(goals, pod):
        return Check(pod, tuple(subject(world.spec, model) for model in world.candidate.models))
    return None


def _may_load(world: World, pod: Pod) -> bool:
    outcome = pod.outcome
    return outcome is None or world.now >= outcome.at + (RETRY_AFTER if outcome.failure else RELOAD_AFTER)


def extra_pods(world: World) -> int:
    """A hung pod still serves, so its successor is started before it goes."""
    hung = any(pod.work.hung and pod.ready for pod in world.pods)
    return int(hung and world.replicas > 0 and pod_count(world.spec.rollout.max_surge, world.replicas) > 0)


def _may_replace(goals: Goals, pod: Pod) -> bool:
    """Hung pods go one at a time, each when the others are ready or have no room to be."""
    world, template = goals.world, goals.template
    if world.phase in (Phase.TRYING, Phase.ROLLING) and world.was_picked(pod):
        return False  # its failure is recorded first
    if not pod.ready:
        return True
    wanted = world.replicas + (0 if world.no_pods else extra_pods(world))
    if not len(world.pods) == len(world.all_pods) == wanted:
        return False
    if template and any(each.template != template.id for each in world.pods):
        return False  # the Deployment is about to take pods away itself
    settled = all(each.ready or (each.trouble and each.trouble.failure.reason in NO_ROOM) for each in world.pods)
    return settled and pod is next(each for each in world.pods if each.work.hung)
