"""What the Deployment and each pod should have, in the rollout's present state."""

from dataclasses import dataclass, replace
from functools import cached_property

from triton_operator.api.base import pod_count, seconds
from triton_operator.api.rollout import Step
from triton_operator.api.status import Phase
from triton_operator.revisions import trial
from triton_operator.revisions.layouts import Stage, stage_of, with_counts
from triton_operator.revisions.resolve import new_template
from triton_operator.revisions.revision import Revision
from triton_operator.rollout.pod_status import REJECTED
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.world import World
from triton_operator.workloads.template import PodTemplate

ONE_POD_FIRST = Step.model_validate({"pods": 1})


def _keeping(revision: Revision, replaced: list[Revision]) -> Stage:
    """A pod cannot fetch old versions with a claim or a Secret that it no longer mounts."""
    mounted = set(revision.template.mounts)
    return stage_of(revision, [old for old in replaced if mounted.issuperset(old.template.mounts)])


@dataclass(frozen=True)
class Goals:
    world: World

    @cached_property
    def kept(self) -> list[Revision]:
        world = self.world
        return [world.revisions[k.revision] for k in world.state.keeping if k.revision in world.revisions]

    @cached_property
    def start(self) -> Stage | None:
        """Without the autoscaler's instances: a server that they have killed must be able to come back."""
        return _keeping(self.world.good, self.kept) if self.world.good else None

    @cached_property
    def good(self) -> Stage | None:
        return with_counts(self.start, self.world.counts()) if self.start else None

    @cached_property
    def candidate(self) -> Stage | None:
        world = self.world
        if not (world.advancing and world.candidate):
            return None
        keeps = world.good is not None and seconds(world.spec.rollout.keep_old_version) > 0
        stage = _keeping(world.candidate, [*self.kept, world.good] if keeps and world.good else self.kept)
        return with_counts(stage, world.counts())

    @cached_property
    def trial(self) -> trial.Trial | None:
        world = self.world
        if world.phase is not Phase.TRYING or world.candidate is None:
            return None
        if world.in_place and world.good and self.good:
            return trial.on_serving_pod(world.spec, world.candidate, world.good, self.good)
        closed, stage = trial.on_new_pod(world.spec, world.candidate), self.candidate
        if closed and stage and any(pod.ready and pod.disk.id == stage.layout.id for pod in self.picked):
            # Left by an earlier attempt at this revision, it has nothing to hide, and its clients need it.
            return replace(closed, stage=stage, unload=[])
        return closed

    @cached_property
    def steps(self) -> list[Step]:
        """New pods are paced by the Deployment."""
        return (self.world.spec.rollout.steps or [ONE_POD_FIRST]) if self.world.in_place else []

    @cached_property
    def step(self) -> Step | None:
        """None once the steps are done, and the remaining pods follow."""
        index = self.world.attempt.step if self.world.attempt else 0
        return self.steps[index] if index < len(self.steps) else None

    @cached_property
    def picked(self) -> list[Pod]:
        """The pods that should have the candidate by now. One that has it keeps it."""
        world = self.world
        if world.phase not in (Phase.TRYING, Phase.ROLLING):
            return []
        pods = [pod for pod in world.pods_of(world.candidate) if pod.expected or world.was_picked(pod)]
        pods.sort(key=lambda pod: (not world.was_picked(pod), not pod.live, not pod.ready))
        if world.phase is Phase.TRYING:
            return pods[:1]
        if self.step is None:
            return pods
        # The autoscaler's pods count once they serve, or a share of the pods could be all of the traffic.
        total = max(world.spec.replicas, min(world.replicas, sum(pod.ready for pod in world.pods)))
        return pods[: max(1, pod_count(self.step.pods, total), sum(map(world.was_picked, pods)))]

    def is_picked(self, pod: Pod) -> bool:
        return any(pod is each for each in self.picked)

    def of(self, pod: Pod) -> Stage | None:
        """None for a pod that is left as it is: the Deployment will replace it, or it waits for its turn."""
        if self.is_picked(pod):
            return self.trial.stage if self.trial else self.candidate
        world = self.world
        if not (world.good and self.good and pod.template == world.good.template.id):
            return None
        return self.good if world.counts(pod.name) == world.counts() else with_counts(self.good, world.counts(pod.name))

    @cached_property
    def provisional(self) -> PodTemplate | None:
        """Pods for listing sources, when no running pod can: most likely, the candidate's own."""
        world = self.world
        if world.offline_review.errors:
            return None
        return new_template(world.resource, world.offline_review, world.agent, world.good)

    @cached_property
    def surveyor(self) -> Pod | None:
        """The last pod: the first is the next to be annotated, and a kubelet syncs a pod once a second."""
        world = self.world
        if world.phase is not Phase.RESOLVING or not world.spec.uris():
            return None
        able = [self.provisional.id] if self.provisional else []
        if world.good and world.good.template.reaches(world.spec):
            able.append(world.good.template.id)
        pods = [pod for pod in world.pods if pod.page and pod.template in able]
        asked = [pod for pod in pods if world.attempt and pod.assignment.listing_request == world.attempt.id]
        return next(reversed(asked or [pod for pod in pods if pod.ready] or pods), None)

    @cached_property
    def template(self) -> PodTemplate | None:
        """None leaves the Deployment as it is."""
        world, good = self.world, self.world.good
        if world.advancing and world.candidate:
            return world.candidate.template
        if good is None:
            failure = world.attempt.failure if world.attempt else None
            if failure and failure.reason == REJECTED:
                return None
            return world.candidate.template if world.candidate else self.provisional
        needs_pod = world.phase is Phase.RESOLVING and world.spec.replicas > 0 and world.spec.uris()
        if needs_pod and not self._good_pods_can_survey(good):
            return self.provisional
        return good.template

    def _good_pods_can_survey(self, good: Revision) -> bool:
        running = any(pod.page or pod.ready for pod in self.world.pods_of(good))
        return running and good.template.reaches(self.world.spec)
