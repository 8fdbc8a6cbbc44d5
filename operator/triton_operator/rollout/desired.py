"""What the Deployment and each pod should have, given the state of the rollout."""

from dataclasses import replace
from functools import cached_property

from triton_operator.api import names
from triton_operator.api.base import digest, pod_count, seconds
from triton_operator.api.rollout import Step
from triton_operator.api.status import Phase
from triton_operator.protocol.agent_status import FetchFailure, ListingResult
from triton_operator.protocol.server_state import cpu_groups_of
from triton_operator.revisions import trial
from triton_operator.revisions.layouts import RenderedLayout, layout_of, with_counts, without_warmups
from triton_operator.revisions.resolve import new_template
from triton_operator.revisions.revision import Revision
from triton_operator.revisions.shadow import ShadowPlan, may_answer_differently, plan_shadow
from triton_operator.revisions.validation import spec_findings
from triton_operator.rollout.pod_status import REJECTED
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Rollout
from triton_operator.workloads import gpus
from triton_operator.workloads.template import PodTemplate

REFRESH_PREFIX = "refresh-"  # of a listing request
DEFAULT_STEPS = [Step.model_validate({"pods": 1})]


def _with_old_versions(revision: Revision, replaced: list[Revision]) -> RenderedLayout:
    """A pod cannot fetch old versions with a PVC or a Secret that it no longer mounts."""
    mounted = set(revision.template.mounts)
    return layout_of(revision, [old for old in replaced if mounted.issuperset(old.template.mounts)])


class DesiredState:
    """The layouts, the selected pods and the pod template that follow from one state of a rollout."""

    def __init__(self, rollout: Rollout) -> None:
        self.rollout, self.observed = rollout, rollout.observed

    @cached_property
    def kept_revisions(self) -> list[Revision]:
        """The replaced revisions whose versions stay loaded because of keepOldVersion."""
        revisions = self.rollout.revisions
        return [revisions[kept.revision] for kept in self.rollout.status.rollout.keeping if kept.revision in revisions]

    @cached_property
    def _as_configured(self) -> RenderedLayout | None:
        return _with_old_versions(self.rollout.last_good, self.kept_revisions) if self.rollout.last_good else None

    @cached_property
    def startup(self) -> RenderedLayout | None:
        """What Triton starts on. It lacks the autoscaler's instances, so that a server they killed can come back.

        An older agent has all models loaded at once, so its BLS models get their warm-up only after the start.
        """
        last_good, rendered = self.rollout.last_good, self._as_configured
        if last_good is None or rendered is None or last_good.template.has_watchdog:
            return rendered
        return without_warmups(rendered, [m.name for m in last_good.models if m.is_bls and m.parsed.model_warmup])

    @cached_property
    def last_good(self) -> RenderedLayout | None:
        return with_counts(self._as_configured, self.rollout.instance_counts()) if self._as_configured else None

    @cached_property
    def candidate(self) -> RenderedLayout | None:
        rollout, replaced = self.rollout, self.kept_revisions
        if not (rollout.advancing and rollout.candidate):
            return None
        if rollout.last_good and seconds(rollout.spec.rollout.keep_old_version) > 0:
            replaced = [*replaced, rollout.last_good]
        return with_counts(_with_old_versions(rollout.candidate, replaced), rollout.instance_counts())

    @cached_property
    def allowed_cpu_groups(self) -> dict[str, int]:
        """For each model that should be on the pod's GPU but may not end up there, its groups that ask for the CPU.

        What already serves on a pod, or has been good before, is not failed for being on the CPU.
        """
        rollout, candidate, last_good = self.rollout, self.rollout.candidate, self.rollout.last_good
        if candidate is None or rollout.goes_back_by or not gpus.has_gpu(candidate.template.body):
            return {}
        serving = {model.name: model.config for model in last_good.models} if last_good and rollout.in_place else {}
        return {
            model.name: cpu_groups_of(model.parsed)
            for model in candidate.models
            if model.may_fall_back_to_cpu and model.config != serving.get(model.name)
        }

    @cached_property
    def decoupled_models(self) -> set[str]:
        return {name for pod in self.observed.pods for name in pod.calls.decoupled}

    @cached_property
    def shadow(self) -> ShadowPlan:
        """A return to a good revision, or of one model to its good files, is never held up by a shadow trial."""
        rollout, candidate, last_good = self.rollout, self.rollout.candidate, self.rollout.last_good
        if not (rollout.spec.rollout.shadow and candidate and last_good) or rollout.goes_back_by:
            return ShadowPlan()
        changed = [
            model.name
            for model in candidate.models
            if (old := last_good.model(model.name)) and may_answer_differently(model, old) and rollout.is_new(model)
        ]
        return plan_shadow(rollout.spec, candidate, last_good, changed, self.decoupled_models)

    @property
    def _is_on_trial(self) -> bool:
        """Whether one pod should have the candidate out of clients' sight."""
        return self.rollout.phase is Phase.TRYING or (
            self.rollout.phase is Phase.SHADOWING and bool(self.shadow.copied)
        )

    @cached_property
    def trial(self) -> trial.Trial | None:
        rollout = self.rollout
        if not self._is_on_trial or rollout.candidate is None:
            return None
        if rollout.in_place and rollout.last_good and self.last_good:
            hidden = self.shadow.hidden
            return trial.on_serving_pod(rollout.spec, rollout.candidate, rollout.last_good, self.last_good, hidden)
        planned = trial.on_new_pod(rollout.spec, rollout.candidate, always=bool(self.allowed_cpu_groups))
        candidate = self.candidate
        if planned and candidate and any(pod.ready and pod.disk.id == candidate.layout.id for pod in self.selected):
            # An earlier attempt left this pod serving the same revision. It has clients, so it stays ready.
            return replace(planned, rendered=candidate, unload=[])
        return planned

    @property
    def tried_pod(self) -> Pod | None:
        """The pod on which the candidate has passed its trial, and is still loaded if a shadow trial needs that."""
        for pod in filter(self.rollout.has_assigned, self.selected):
            has_passed = pod.load_result is not None and pod.load_result.failure is None
            is_missing = self.shadow.copied and (pod.restarted or pod.to_load())
            if self.trial and pod.disk.id == self.trial.rendered.layout.id and has_passed and not is_missing:
                return pod
        return None

    @cached_property
    def steps(self) -> list[Step]:
        """A change on new pods has no steps, since the Deployment sets its pace."""
        policy = self.rollout.spec.rollout
        steps = (policy.steps or DEFAULT_STEPS) if self.rollout.in_place else []
        if policy.rollback_window and 0 < self.rollout.goes_back_by <= policy.rollback_window:
            return [step.model_copy(update={"hold": "0s", "pause": False}) for step in steps]
        return steps

    @cached_property
    def step(self) -> Step | None:
        """None once the steps are done, and the remaining pods follow."""
        index = self.rollout.attempt.step if self.rollout.attempt else 0
        return self.steps[index] if index < len(self.steps) else None

    @cached_property
    def selected(self) -> list[Pod]:
        """The pods that should have the candidate by now. A pod that has been given it stays selected."""
        rollout, assigned = self.rollout, self.rollout.has_assigned
        if not (self._is_on_trial or rollout.phase is Phase.ROLLING):
            return []
        pods = [pod for pod in self.observed.pods_of(rollout.candidate) if pod.started or assigned(pod)]
        pods = [pod for pod in pods if not pod.hung or rollout.answers_for(pod)]  # the others are being replaced
        pods.sort(key=lambda pod: not (pod.sharing and rollout.was_listed_by(pod)))  # It gets the files first.
        pods.sort(key=lambda pod: (not assigned(pod), not pod.responsive, not pod.ready, pod.busy))
        if self._is_on_trial:
            return pods[:1]
        if self.step is None:
            return pods
        # The autoscaler's pods count once they serve, or a share of the pods could be all of the traffic.
        total = max(rollout.min_replicas, min(rollout.replicas, sum(pod.ready for pod in self.observed.pods)))
        return pods[: max(1, pod_count(self.step.pods, total), sum(map(assigned, pods)))]

    @cached_property
    def _selected_names(self) -> set[str]:
        return {pod.name for pod in self.selected}

    def is_selected(self, pod: Pod) -> bool:
        return pod.name in self._selected_names

    def layout_for(self, pod: Pod) -> RenderedLayout | None:
        """None leaves the pod as it is: the Deployment will replace it, or it has yet to be selected."""
        rollout = self.rollout
        if self.is_selected(pod):
            return self.trial.rendered if self.trial else self.candidate
        if not (rollout.last_good and self.last_good and pod.template == rollout.last_good.template.id):
            return None
        counts = rollout.instance_counts(pod.name)
        return self.last_good if counts == rollout.instance_counts() else with_counts(self.last_good, counts)

    @cached_property
    def provisional_template(self) -> PodTemplate | None:
        """The template for pods that list the sources when no running pod can. It is usually the candidate's too."""
        observed = self.observed
        if observed.offline_review.errors:
            return None
        return new_template(observed.resource, observed.offline_review, observed.pod_defaults, self.rollout.last_good)

    @cached_property
    def listing_request(self) -> str | None:
        """The id of the request in the manifest: that of an attempt which is being resolved, or that of a refresh."""
        rollout, observed = self.rollout, self.observed
        if rollout.attempt and rollout.phase is Phase.RESOLVING:
            return rollout.attempt.id if rollout.spec.uris() else None
        refreshes = rollout.is_refresh_requested or seconds(rollout.spec.rollout.refresh_interval)
        if not (rollout.idle and refreshes and rollout.spec.uris()):
            return None
        if observed.offline_review.errors if rollout.attempt else spec_findings(rollout.spec):
            return None
        return REFRESH_PREFIX + digest([observed.spec_id, observed.annotation(names.REFRESH)])

    @cached_property
    def listing_pods(self) -> list[Pod]:
        """The pods that can answer that request."""
        rollout, last_good = self.rollout, self.rollout.last_good
        if self.listing_request is None:
            return []
        templates = [last_good.template.id] if last_good and last_good.template.can_read(rollout.spec) else []
        new = self.template if rollout.idle else self.provisional_template
        if new and new.can_read(rollout.spec):
            templates.append(new.id)
        return [pod for pod in self.observed.pods if pod.agent and pod.template in templates]

    @cached_property
    def asked_pod(self) -> Pod | None:
        """The pod that has been given that request."""
        asked = (pod for pod in reversed(self.listing_pods) if pod.assignment.listing_request == self.listing_request)
        return next(asked, None)

    @cached_property
    def listing_pod(self) -> Pod | None:
        """The pod that listed the sources last time does so again, since it has kept what it found in archives.

        With older agents the last one does, since the first is annotated next and a kubelet syncs a pod once a second.
        """
        pods, asked, is_refresh = self.listing_pods, self.asked_pod, self.rollout.idle
        if asked:
            return None if is_refresh and self.refresh_result(asked) else asked
        if is_refresh and pods:
            is_due = self.rollout.is_refresh_requested or (
                self.observed.now >= self.next_refresh and not self._is_starting
            )
            # An agent lists again only after it has seen that the request was taken from it.
            pods = [pod for pod in pods if is_due and pod.agent and pod.agent.listed_request != self.listing_request]
        pods = [pod for pod in pods if pod.ready] or pods
        sharing = (pod for pod in pods if pod.sharing)
        return max(sharing, key=lambda pod: pod.assignment.listed_at or 0, default=pods[-1] if pods else None)

    @property
    def _is_starting(self) -> bool:
        """Whether the last good revision is about to serve. Until it does, a candidate would get no steps."""
        pods = self.observed.pods_of(self.rollout.last_good)
        is_stuck = any(pod.agent and (pod.failure or pod.agent.failures) for pod in pods)
        return bool(pods) and not (is_stuck or any(pod.ready for pod in pods))

    @property
    def next_refresh(self) -> float:
        listed_at = max((pod.assignment.listed_at or 0 for pod in self.observed.pods), default=0)
        return listed_at + seconds(self.rollout.spec.rollout.refresh_interval)

    def refresh_result(self, pod: Pod) -> ListingResult | None:
        """None while the pod is still listing the sources."""
        deadline = self.rollout.spec.rollout.progress_deadline
        if pod.listing_result and pod.listing_result.id == self.listing_request:
            return pod.listing_result
        began = max(pod.assignment.listed_at or 0, pod.calls.progressed_at, self.observed.leading_since)
        if self.observed.now < began + seconds(deadline):
            return None
        message = f"pod {pod.name} did not list the sources within {deadline}. See the log of its agent."
        return ListingResult(id="", failure=FetchFailure(reason="ProgressDeadlineExceeded", message=message))

    @cached_property
    def template(self) -> PodTemplate | None:
        """The Deployment's pod template. None leaves the Deployment as it is."""
        rollout, spec, last_good = self.rollout, self.rollout.spec, self.rollout.last_good
        if rollout.advancing and rollout.candidate and rollout.phase is not Phase.SHADOWING:
            return rollout.candidate.template
        if last_good is None:
            failure = rollout.attempt.failure if rollout.attempt else None
            if failure and failure.reason == REJECTED:
                return None
            return rollout.candidate.template if rollout.candidate else self.provisional_template
        if rollout.phase is Phase.RESOLVING and not rollout.is_on_hold and (spec.uris() or rollout.wakes_on_candidate):
            running = any(pod.agent or pod.ready for pod in self.observed.pods_of(last_good))
            if not (running and last_good.template.can_read(spec)):
                return self.provisional_template
        return last_good.template

    @cached_property
    def new_pods(self) -> list[Pod]:
        """The pods that were created for the candidate."""
        template, last_good = self.template, self.rollout.last_good
        if template is None or (last_good and template.id == last_good.template.id):
            return []
        return [pod for pod in self.observed.pods if pod.template == template.id]

    @property
    def is_holding(self) -> bool:
        """Whether a step is in its hold or pause, or a shadow trial runs, with all of its pods answering."""
        attempt = self.rollout.attempt
        return bool(attempt and attempt.holding_since is not None and all(pod.responsive for pod in self.selected))
