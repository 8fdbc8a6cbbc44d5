"""Runs one resource's shadow proxy as a Job, gives it its orders, and reads its reports."""

import math
from contextlib import suppress

from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import Json, true_conditions, url_host
from triton_operator.api.resource import InferenceModel
from triton_operator.api.status import Attempt, Phase
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.control_keys import Keys
from triton_operator.controller.owned import NameTakenError, OwnedObjects
from triton_operator.kube.cache import Owner, key_of
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import JOB, POD, SERVICE, Selector
from triton_operator.protocol import shadow as protocol
from triton_operator.protocol.shadow import ProxyOrder, ProxyReport
from triton_operator.revisions.revision import Revision
from triton_operator.rollout import pod_status
from triton_operator.rollout.observed import ObservedShadow
from triton_operator.rollout.shadow import ProxyPlan
from triton_operator.triton.client import UnreachableError
from triton_operator.workloads import shadow_job
from triton_operator.workloads.ownership import is_owned_by

TIMEOUT = 2.0
GIVE_UP_AFTER = 60.0  # on a proxy that takes no order
CHECK_EVERY = 30.0  # Services are not watched unless they are labelled, and a refused Job may be accepted later.


class ShadowControl:
    """It costs a resource without a shadow trial no request."""

    def __init__(self, context: ControllerContext, owner: Owner, owned: OwnedObjects) -> None:
        self._context, self._owner, self._owned = context, owner, owned
        self._job: Json | None = None
        self._address = self._token = ""
        self._in_services = self._refusal = ""  # why no proxy may join them, and why its Job was refused
        self._may_create = True
        self._checked_at, self._silent_since = -math.inf, math.inf

    async def observe(self, resource: InferenceModel, last_good: Revision | None, keys: Keys) -> ObservedShadow:
        attempt, self._job = resource.status.rollout.attempt, next(iter(self._owned.all(JOB)), None)
        pod, self._token = self._pod(), protocol.token_of(keys.agent)
        self._address = pod.get("status", {}).get("podIP", "") if pod else ""
        is_ready = pod is not None and pod_status.is_ready(pod)
        if pod is None:
            self._silent_since = math.inf
        is_near = attempt and attempt.in_place and attempt.phase in (Phase.TRYING, Phase.SHADOWING)
        if not (attempt and is_near and resource.spec.rollout.shadow and last_good):
            self._refusal, self._checked_at = "", -math.inf
            return ObservedShadow(is_ready)
        if self._context.clock() > self._checked_at + CHECK_EVERY:
            self._in_services, self._checked_at = await self._check_services(last_good), self._context.clock()
            self._may_create = True
        unsupported = self._in_services or self._refusal
        if self._job and self._has_failed(self._job, attempt.id):
            name = key_of(self._job).name
            unsupported = f"the proxy has died too often. See `kubectl describe job {name}`, and delete it to try again"
        report, why_silent = await self._report(), self._why_silent(pod)
        return ObservedShadow(is_ready, report, why_silent, not self._in_services, unsupported)

    def _pod(self) -> Json | None:
        """A pod that is being deleted leaves the Service by itself."""
        pods = self._context.cache.owned_by(POD, self._owner) if self._job else []
        running = (
            pod
            for pod in pods
            if self._job and is_owned_by(pod, self._job["metadata"]["uid"])
            if "deletionTimestamp" not in pod["metadata"] and not pod_status.has_ended(pod, 0)
        )
        return max(running, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)

    async def _check_services(self, last_good: Revision) -> str:
        labels = shadow_job.pod_labels(last_good.template)
        pages = self._context.client.list_pages(SERVICE, self._owner.key.namespace, Selector())
        causes = [shadow_job.why_unsupported(service, labels) async for page, _ in pages for service in page]
        return next(filter(None, causes), "")

    @staticmethod
    def _has_failed(job: Json, attempt: str) -> bool:
        return "Failed" in true_conditions(job) and job["metadata"]["annotations"].get(names.ATTEMPT) == attempt

    def _why_silent(self, pod: Json | None) -> str:
        if self._job is None:
            return ""
        if pod is None:
            return f"The proxy has no pod. If this lasts, run `kubectl describe job {key_of(self._job).name}`"
        name = key_of(pod).name
        if failure := pod_status.failure_of(pod):
            return f"The proxy cannot start ({failure.reason}). See `kubectl describe pod {name}`"
        return f"The proxy on pod {name} is starting, or does not answer the operator on port {protocol.PORT}"

    def _url(self, path: str) -> str:
        return f"http://{url_host(self._address)}:{protocol.PORT}{path}?token={self._token}"

    async def _report(self) -> ProxyReport | None:
        if self._address:
            with suppress(UnreachableError, ValidationError):
                async with self._context.slot_released():
                    url = self._url(protocol.REPORT_PATH)
                    body = await self._context.http_get(url, TIMEOUT, protocol.MAX_MESSAGE_BYTES)
                return ProxyReport.model_validate_json(body)
        return None

    async def apply(self, resource: InferenceModel, plan: ProxyPlan) -> None:
        job, wanted = self._job, None
        if plan.template:
            defaults = self._context.defaults_in(self._owner.key.namespace)
            wanted = shadow_job.job(resource, plan.template, defaults, protocol.digest_of(self._token), plan.attempt)
        if job is None and wanted and self._may_create:
            await self._create(wanted)
        elif job and self._is_of_no_use(job, wanted, resource.status.rollout.attempt):
            await self._owned.delete(JOB, job)
        elif self._address:
            await self._send(plan.order)

    def _is_of_no_use(self, job: Json, wanted: Json | None, attempt: Attempt | None) -> bool:
        """A proxy that takes orders ends by itself, since only it knows when its last client has left."""
        if attempt and attempt.phase is Phase.SHADOWING and self._has_failed(job, attempt.id):
            return False
        is_silent = self._context.clock() > self._silent_since + GIVE_UP_AFTER
        if is_silent or {"Complete", "Failed"} & true_conditions(job).keys():
            return True
        if wanted:  # It may be left from pods with other flags or keys.
            return shadow_job.arguments_of(job) != shadow_job.arguments_of(wanted)
        return not self._address

    async def _send(self, order: ProxyOrder) -> None:
        await self._context.fence()
        try:
            async with self._context.slot_released():
                body = order.model_dump_json(by_alias=True).encode()
                await self._context.http_post(self._url(protocol.ORDER_PATH), body, TIMEOUT)
        except UnreachableError:
            self._silent_since = min(self._silent_since, self._context.clock())
        else:
            self._silent_since = math.inf

    async def _create(self, job: Json) -> None:
        try:
            await self._owned.apply(JOB, job)
        except (NameTakenError, ApiError) as error:
            if error.is_temporary if isinstance(error, NameTakenError) else not error.is_permanent:
                raise
            self._refusal, self._may_create = f"the proxy's Job cannot be created: {error}".rstrip("."), False
        else:
            self._refusal = ""
