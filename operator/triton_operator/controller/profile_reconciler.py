"""The reconcile of an InferenceProfile: create its Job once, follow it, and store its results."""

import asyncio
from contextlib import suppress

from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import Json, digest, true_conditions
from triton_operator.api.profile import InferenceProfile, ProfileStatus
from triton_operator.api.resource import InferenceModel
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.owned import NameTakenError, OwnedObjects
from triton_operator.controller.reporter import Reporter
from triton_operator.controller.revision_store import NewerFormatError, RevisionStore
from triton_operator.kube import kinds
from triton_operator.kube.cache import Key, Owner, key_of
from triton_operator.kube.client import ApiError
from triton_operator.profiler import ProfileError
from triton_operator.profiler.job_input import RESULTS_LINE, STEP_LINE, last_line, launch
from triton_operator.profiler.results import Results
from triton_operator.profiler.status import ProfileState, finished, in_state
from triton_operator.revisions.revision import Revision
from triton_operator.rollout import pod_status
from triton_operator.workloads import profile_job
from triton_operator.workloads.ownership import is_owned_by

RESTORED = "Restored"
LOG_LINES = 100  # the kubelet counts every 16 KiB of the results' line as one
POLL = 3.0  # neither the log nor the InferenceModel triggers a profile's reconcile


class ProfileReconciler:
    """Reconciles one InferenceProfile."""

    def __init__(self, context: ControllerContext, owner: Owner, uid: str) -> None:
        self.uid, self._owner, self._context = uid, owner, context
        self._owned, self._name = OwnedObjects(context, owner, uid), names.profile_job(owner.key.name)
        self._step, self._step_read = "Starting.", -POLL
        self.reporter = Reporter(context, kinds.INFERENCE_PROFILE)

    async def close(self) -> None:
        """A profile has no connections to close."""

    async def reconcile(self, body: Json) -> float | None:
        self._profile = profile = InferenceProfile.model_validate(body, extra="ignore")
        status = profile.status
        if not status.has_ended or status.reason == RESTORED:  # Its results may be restored later.
            status = await self._next_status()
            await self.reporter.report_status(body, status)
        if not status.has_ended:
            return POLL
        for job in self._owned.orphans(kinds.JOB):
            if job["metadata"]["name"] == self._name and status.reason != "NameTaken":
                await self._owned.delete(kinds.JOB, job)  # A restored Job has no status, so Kubernetes runs it again.
        return None

    async def _next_status(self) -> ProfileStatus:
        try:
            job = await self._owned.get(kinds.JOB, self._name)
            if job and not self._owned.is_orphan(job):
                return await self._follow(job)
            return await self._restore(job) or await self._start()
        except NameTakenError as error:
            if error.is_temporary:
                raise
            return self._status("Stalled", "NameTaken", str(error))

    def _status(self, state: ProfileState, reason: str, message: str) -> ProfileStatus:
        return in_state(self._profile, state, reason, message, self._context.clock())

    async def _restore(self, restored_job: Json | None) -> ProfileStatus | None:
        """The status of a profile that comes from a backup, or None for any other. It is never run again."""
        profile, stored = self._profile, await self._owned.get(kinds.CONFIG_MAP, self._name)
        data = (stored or {}).get("data") or {}
        has_run = restored_job or (stored and (self._owned.is_orphan(stored) or profile_job.JOB_INPUT_KEY not in data))
        is_marked = profile.status.reason == RESTORED or names.RESTORE_NAME in profile.metadata.labels
        if not (has_run or is_marked):
            return None
        spec_id = digest(profile.spec.dump())
        if stored and stored["metadata"].get("annotations", {}).get(names.SPEC_ID, spec_id) != spec_id:
            raise NameTakenError(kinds.CONFIG_MAP, stored, self._owner)
        if profile_job.RESULTS_KEY in data:
            return await self._collect(None)
        if stored:
            await self._owned.apply(kinds.CONFIG_MAP, profile_job.config_map(profile, {}))
        fix = f"To run it, create it again, without the label {names.RESTORE_NAME}"
        return self._status("Stalled", RESTORED, f"It was restored from a backup, with no results so far. {fix}.")

    async def _start(self) -> ProfileStatus:
        profile = self._profile
        if profile.status.job:
            return self._status("Stalled", "JobDeleted", f"Job {self._name} was deleted. Create the profile again.")
        last_good = self._last_good()
        if isinstance(last_good, str):
            return self._status("Reconciling", "WaitingForModel", last_good)
        try:
            defaults = self._context.defaults_in(profile.metadata.namespace)
            objects = launch(profile, last_good[0].spec, last_good[1], defaults)
            await self._owned.apply(kinds.CONFIG_MAP, objects.config_map)
            await self._owned.apply(kinds.JOB, objects.job)
        except ProfileError as error:
            return self._status("Stalled", "InvalidConfig", str(error))
        except ApiError as error:
            if not error.is_permanent:
                raise
            return self._status("Stalled", pod_status.REJECTED, f"the API server rejected the Job: {error}")
        return await self._follow(objects.job)

    def _last_good(self) -> tuple[InferenceModel, Revision] | str:
        """The revision to measure, or why it must be waited for. A rollout under way may be the one that is meant."""
        key = Key(self._owner.key.namespace, self._profile.spec.model_ref.name)
        body = self._context.cache.get(kinds.INFERENCE_MODEL, key)
        if body is None:
            return f"There is no {names.KIND} {key.name} in this namespace. Create it."
        try:
            resource = InferenceModel.model_validate(body)
            owned = OwnedObjects(self._context, Owner(kinds.INFERENCE_MODEL, key), resource.metadata.uid)
            revisions = RevisionStore(owned).read(resource.status)
        except (ValidationError, NewerFormatError):
            return f"{key.name} cannot be read. See its status."
        status = resource.status
        if status.observed_generation != resource.metadata.generation or status.is_true("Reconciling"):
            return f"{key.name} is rolling out."
        if status.current_revision not in revisions:
            return f"{key.name} has no last good revision yet. It needs at least one replica; see its status."
        return resource, revisions[status.current_revision].revision

    async def _follow(self, job: Json) -> ProfileStatus:
        pods = self._context.cache.owned_by(kinds.POD, self._owner)
        pods = [pod for pod in pods if is_owned_by(pod, job["metadata"].get("uid"))]
        pod = max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
        ended = true_conditions(job)
        if "Complete" in ended or (pod and _exit_code(pod) == 0):
            status = await self._collect(pod)
        elif failed := ended.get("Failed"):
            fix = "Raise spec.timeout" if failed["reason"] == "DeadlineExceeded" else "See the Job's Events"
            last = f"Its last status was: {self._profile.status.message}"
            message = f"{failed['message']}. {fix}, and create the profile again. {last}"
            status = self._status("Stalled", failed["reason"], message)
        elif pod is None:
            message = f"Job {self._name} has no pod. If this lasts, run `kubectl describe job {self._name}`."
            status = self._status("Reconciling", "Pending", message)
        elif failure := pod_status.failure_of(pod):
            status = self._status("Reconciling", failure.reason, _for_a_profile(failure.message))
        else:
            status = self._status("Reconciling", "Profiling", await self._latest_step(pod))
        return status.replace(job=self._name, revision=job["metadata"]["annotations"].get(names.REVISION))

    async def _log(self, pod: Json) -> str:
        async with self._context.slot_released():
            return await self._context.client.log(*key_of(pod), names.PROFILER, LOG_LINES)

    async def _latest_step(self, pod: Json) -> str:
        """The log is not read in every reconcile, since each write of the status causes another reconcile."""
        if asyncio.get_running_loop().time() - self._step_read >= POLL * 0.9:
            self._step_read = asyncio.get_running_loop().time()
            with suppress(ApiError):  # its container has not started
                self._step = last_line(await self._log(pod), STEP_LINE) or self._step
        return self._step

    async def _collect(self, pod: Json | None) -> ProfileStatus:
        stored = await self._owned.get(kinds.CONFIG_MAP, self._name)
        packed = (stored or {}).get("data", {}).get(profile_job.RESULTS_KEY)
        try:
            packed = packed or (pod and last_line(await self._log(pod), RESULTS_LINE))
            results = Results.unpacked(packed or "")
        except (ValueError, ApiError) as error:
            if isinstance(error, ApiError) and not error.is_outdated:
                raise
            cause = "The Job has ended, but its pod's log is gone or does not end with results"
            return self._status("Stalled", "ResultsLost", f"{cause}. Create the profile again.")
        kept = profile_job.config_map(self._profile, {profile_job.RESULTS_KEY: packed or ""})
        await self._owned.apply(kinds.CONFIG_MAP, kept)
        return finished(self._profile, results, self._context.clock()).replace(results=self._name)


def _exit_code(pod: Json) -> int | None:
    states = (each["state"] for each in pod.get("status", {}).get("containerStatuses", []))
    return next((state["terminated"]["exitCode"] for state in states if "terminated" in state), None)


def _for_a_profile(message: str) -> str:
    """A profile replaces no pod, so that part of the fix is not for it."""
    return message.replace(pod_status.WITHOUT_A_SPARE, ", or scale the InferenceModel down meanwhile")
