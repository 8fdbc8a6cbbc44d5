"""One pass over one InferenceProfile: make its Job once, follow it, and keep what it found."""

import asyncio
from contextlib import suppress

from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.profile import InferenceProfile, ProfileStatus
from triton_operator.api.resource import InferenceModel
from triton_operator.controller.archive import Archive, NewerFormatError
from triton_operator.controller.children import Children, TakenError
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.reporter import Reporter
from triton_operator.kube import kinds
from triton_operator.kube.cache import Key, key_of, owner_of
from triton_operator.kube.client import ApiError
from triton_operator.profiler import ProfileError
from triton_operator.profiler.job_input import RESULTS_LINE, STEP_LINE, last_line
from triton_operator.profiler.launch import launch
from triton_operator.profiler.results import Results
from triton_operator.profiler.status import ProfileState, finished, in_state
from triton_operator.revisions.revision import Revision
from triton_operator.rollout import pod_status
from triton_operator.workloads import profile_job

LOG_LINES = 100  # the kubelet counts every 16 KiB of the results' line as one
POLL = 3.0  # neither the log nor the InferenceModel wakes a profile


class ProfileReconciler:
    def __init__(self, context: ControllerContext, body: Json) -> None:
        self.uid, self._owner, self._context = body["metadata"]["uid"], owner_of(kinds.INFERENCE_PROFILE, body), context
        self._children = Children(context.client, context.cache, self._owner, self.uid)
        self._name = names.profile_job(body["metadata"]["name"])
        self._step, self._step_read = "Starting.", -POLL
        self.reporter = Reporter(context, kinds.INFERENCE_PROFILE)

    async def close(self) -> None:
        """It holds nothing open."""

    async def reconcile(self, body: Json) -> float | None:
        self._profile = profile = InferenceProfile.model_validate(body, extra="ignore")
        if profile.status.has_ended:
            return None
        try:
            job = await self._children.find(kinds.JOB, self._name)
            status = await (self._follow(job) if job else self._start())
        except TakenError as error:
            if error.passing:
                raise
            status = self._status("Stalled", "NameTaken", str(error))
        await self.reporter.tell(body, await self.reporter.save(body, status))
        return None if status.has_ended else POLL

    def _status(self, state: ProfileState, reason: str, message: str) -> ProfileStatus:
        return in_state(self._profile, state, reason, message, self._context.clock())

    async def _start(self) -> ProfileStatus:
        profile = self._profile
        if profile.status.job:
            return self._status("Stalled", "JobDeleted", f"Job {self._name} was deleted. Create the profile again.")
        subject = self._subject()
        if isinstance(subject, str):
            return self._status("Reconciling", "WaitingForModel", subject)
        try:
            objects = launch(profile, subject[0].spec, subject[1], self._context.agent_image)
            await self._children.ensure(kinds.CONFIG_MAP, objects.config_map)
            await self._children.ensure(kinds.JOB, objects.job)
        except ProfileError as error:
            return self._status("Stalled", "InvalidConfig", str(error))
        except ApiError as error:
            if not error.is_refusal:
                raise
            return self._status("Stalled", pod_status.REJECTED, f"the API server refused the Job: {error}")
        return await self._follow(objects.job)

    def _subject(self) -> tuple[InferenceModel, Revision] | str:
        """The last good revision, or what is waited for. A change that is on its way may be the one to measure."""
        key = Key(self._owner.namespace, self._profile.spec.model_ref.name)
        body = self._context.cache.get(kinds.INFERENCE_MODEL, key)
        if body is None:
            return f"There is no {names.KIND} {key.name} in this namespace. Create it."
        try:
            resource = InferenceModel.model_validate(body)
            revisions = Archive(Children(self._context.client, self._context.cache, key, resource.metadata.uid)).read(
                resource
            )
        except (ValidationError, NewerFormatError):
            return f"{key.name} cannot be read. See its status."
        if resource.status.observed_generation != resource.metadata.generation or resource.status.is_true(
            "Reconciling"
        ):
            return f"{key.name} is rolling out."
        if resource.status.current_revision not in revisions:
            return f"{key.name} has never served its models. See its status; it needs a replica for that."
        return resource, revisions[resource.status.current_revision]

    async def _follow(self, job: Json) -> ProfileStatus:
        pods = self._context.cache.family(kinds.POD, self._owner)
        pods = [pod for pod in pods if pod["metadata"]["labels"].get(names.OWNER) == self.uid]
        pod = max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
        ended = {each["type"]: each for each in job.get("status", {}).get("conditions", []) if each["status"] == "True"}
        if "Complete" in ended or (pod and _exit_code(pod) == 0):
            status = await self._collect(pod)
        elif failed := ended.get("Failed"):
            mend = "Raise spec.timeout" if failed["reason"] == "DeadlineExceeded" else "See the Job's Events"
            message = (
                f"{failed['message']}. {mend}, and create the profile again. Last seen: {self._profile.status.message}"
            )
            status = self._status("Stalled", failed["reason"], message)
        elif pod is None:
            status = self._status(
                "Reconciling", "Pending", f"Job {self._name} has no pod. If it stays so, see its Events."
            )
        elif trouble := pod_status.trouble_of(pod):
            status = self._status("Reconciling", trouble.failure.reason, _for_a_profile(trouble.failure.message))
        else:
            status = self._status("Reconciling", "Profiling", await self._latest_step(pod))
        return status.replace(job=self._name, revision=job["metadata"]["annotations"].get(names.REVISION))

    async def _log(self, pod: Json) -> str:
        async with self._context.aside():
            return await self._context.client.tail(*key_of(pod), names.PROFILER, LOG_LINES)

    async def _latest_step(self, pod: Json) -> str:
        """Not on every pass, since each write of the status brings another."""
        if asyncio.get_running_loop().time() - self._step_read >= POLL * 0.9:
            self._step_read = asyncio.get_running_loop().time()
            with suppress(ApiError):  # its container has not started
                self._step = last_line(await self._log(pod), STEP_LINE) or self._step
        return self._step

    async def _collect(self, pod: Json | None) -> ProfileStatus:
        stored = await self._children.find(kinds.CONFIG_MAP, self._name)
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
        await self._children.ensure(kinds.CONFIG_MAP, kept)
        return finished(self._profile, results, self._context.clock()).replace(results=self._name)


def _exit_code(pod: Json) -> int | None:
    states = (each["state"] for each in pod.get("status", {}).get("containerStatuses", []))
    return next((state["terminated"]["exitCode"] for state in states if "terminated" in state), None)


def _for_a_profile(message: str) -> str:
    """A profile replaces no pod, so that part of the mend is not for it."""
    return message.replace(pod_status.WITHOUT_A_SPARE, ", or scale the InferenceModel down for the time")
