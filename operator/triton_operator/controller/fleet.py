"""One resource's pods: look at them all, and carry out what was decided for each."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from triton_operator.api import names
from triton_operator.api.base import Json, digest, epoch
from triton_operator.api.resource import InferenceModel, Spec
from triton_operator.api.status import Failure, Phase
from triton_operator.controller import settings
from triton_operator.controller.calls import Calls
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.link import Link
from triton_operator.kube.cache import Key
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import POD
from triton_operator.protocol.manifest import Assignment
from triton_operator.rollout import pod_status
from triton_operator.rollout.actions import Assign, Check, Load, Replace
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.world import Event
from triton_operator.triton.client import ResponseError, TritonError

log = logging.getLogger(__name__)

T = TypeVar("T")


class Fleet:
    def __init__(self, context: ControllerContext, owner: Key, wake: Callable[[], None]) -> None:
        self._context, self._client, self._cache, self._owner, self._wake = (
            context,
            context.client,
            context.cache,
            owner,
            wake,
        )
        self._bodies: dict[str, Json] = {}
        self._links: dict[str, tuple[tuple[str, ...], Link]] = {}
        self.evictions: dict[str, Failure] = {}

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for _, link in self._links.values()))
        self._links = {}

    async def observe(self, resource: InferenceModel, key: str) -> tuple[Pod, ...]:
        ours = [
            body
            for body in self._cache.family(POD, self._owner)
            if body["metadata"]["labels"].get(names.OWNER) == resource.metadata.uid
        ]
        ended = ("Succeeded", "Failed")
        self._bodies = {b["metadata"]["name"]: b for b in ours if b.get("status", {}).get("phase") not in ended}
        self.evictions = {_assignment(b["metadata"]).attempt: why for b in ours if (why := pod_status.eviction_of(b))}
        await self._connect(key)
        attempt = resource.status.rollout.attempt
        mid_rollout = attempt is not None and attempt.phase is not Phase.FAILED
        looks = (self._look(body, mid_rollout, resource.spec.autoscaling is not None) for body in self._bodies.values())
        return tuple(await self._from_pods(looks))

    async def _from_pods(self, calls: Iterable[Awaitable[T]]) -> list[T]:
        if not (begun := list(calls)):
            return []
        async with self._context.aside():
            return await asyncio.gather(*begun)

    async def _connect(self, key: str) -> None:
        wanted = {
            name: (body["metadata"]["uid"], address, key)
            for name, body in self._bodies.items()
            if (address := body.get("status", {}).get("podIP")) and "deletionTimestamp" not in body["metadata"]
        }
        for name in [name for name, (target, _) in self._links.items() if wanted.get(name) != target]:
            await self._links.pop(name)[1].close()
        for name, target in wanted.items():
            if name not in self._links:
                self._links[name] = target, Link(self._context, target[1], key, self._wake)

    async def _look(self, body: Json, mid_rollout: bool, scales: bool) -> Pod:
        metadata = body["metadata"]
        deleted, grace = metadata.get("deletionTimestamp"), metadata.get("deletionGracePeriodSeconds", 0)
        assignment = _assignment(metadata)
        seen: Json = {}
        if metadata["name"] in self._links:
            link = self._links[metadata["name"]][1]
            page, work, served = await link.look(assignment, mid_rollout=mid_rollout)
            served = replace(served, waiting=await link.waiting()) if served and scales else served
            findings = await link.findings() if page and page.listed_request else None
            seen = {"page": page, "work": work, "served": served, "findings": findings}
        return Pod(
            name=metadata["name"],
            template=metadata["labels"].get(names.TEMPLATE, ""),
            ready=pod_status.is_ready(body),
            leaving_since=epoch(deleted) - grace if deleted else None,
            agent_since=pod_status.agent_since(body),
            trouble=pod_status.trouble_of(body),
            last_exit=pod_status.last_exit_of(body),
            assignment=assignment,
            **seen,
        )

    def call(self, action: Load | Check, spec: Spec) -> None:
        name = action.pod.name
        link = self._links[name][1]
        calls = Calls(link, name, spec.rollout.load_timeout, lambda seconds: self._log(name, seconds))
        if isinstance(action, Load):
            link.start(calls.load(action), "loading")
        else:
            link.start(calls.check(action), "checking")

    async def write(self, action: Assign | Replace) -> Event | None:
        name = action.pod.name
        body = self._bodies[name]
        if isinstance(action, Replace):
            if leaving := await self._client.delete(POD, body):
                self._cache.put(POD, leaving)
            return Event("PodReplaced", f"Pod {name} is stuck in a call that cannot be cancelled.", True)
        annotations = {names.ASSIGNMENT: json.dumps(action.assignment.dump())}
        identity = {field: body["metadata"][field] for field in ("namespace", "name", "uid")}
        patched = await self._client.patch(POD, {"metadata": identity | {"annotations": annotations}})
        self._cache.put(POD, patched, notify=False)
        self._links[name][1].expect(action.assignment)
        return None

    async def apply_settings(self, pods: Iterable[Pod], spec: Spec) -> list[Event | None]:
        wanted = digest(settings.wanted(spec.server))
        behind = [pod for pod in pods if pod.live and self._links[pod.name][1].settings != wanted]
        return await self._from_pods(self._apply_settings(pod, spec, wanted) for pod in behind)

    async def _apply_settings(self, pod: Pod, spec: Spec, wanted: str) -> Event | None:
        link, event = self._links[pod.name][1], None
        try:
            await settings.apply(link.server, spec.server)
        except ResponseError as error:
            event = Event("SettingsRefused", f"Pod {pod.name} refused server.logging or tracing: {error}", True)
        except TritonError:
            return None
        link.settings = wanted
        return event

    async def _log(self, pod: str, seconds: int) -> str:
        await asyncio.sleep(0.2)  # for the container runtime to write what Triton has just printed
        try:
            return await self._client.log(self._owner.namespace, pod, names.TRITON, seconds)
        except ApiError as error:
            log.warning("Cannot read the log of pod %s: %s", pod, error)
            return ""


def _assignment(metadata: Json) -> Assignment:
    try:
        return Assignment.model_validate_json(metadata.get("annotations", {}).get(names.ASSIGNMENT, "{}"))
    except ValueError:
        return Assignment()
