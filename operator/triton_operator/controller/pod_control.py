"""Observes all of a resource's pods, and carries out the actions that were decided for them."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from triton_operator.api import names
from triton_operator.api.autoscaling import Autoscaling
from triton_operator.api.base import Json, digest, epoch, seconds
from triton_operator.api.resource import InferenceModel, Spec
from triton_operator.api.status import Failure, Phase
from triton_operator.controller import settings
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.control_keys import Keys
from triton_operator.controller.loader import ModelLoader
from triton_operator.controller.orders import deliver
from triton_operator.controller.pod_client import PodClient, close_idle_connections
from triton_operator.controller.queue_watch import watch_queues
from triton_operator.kube.cache import Owner, key_of
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import POD, REPLICA_SET
from triton_operator.protocol.manifest import Assignment
from triton_operator.protocol.orders import Order
from triton_operator.rollout import pod_status
from triton_operator.rollout.actions import Action, AssignLayout, LabelPod, LoadModels, ReplacePod, RunChecks
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Event
from triton_operator.triton.client import ResponseError, TritonError
from triton_operator.workloads.ownership import is_replica_set_of, replica_set_of

log = logging.getLogger(__name__)

T = TypeVar("T")

# Pods mostly finish at nearly the same time, and a reconcile for the first would delay the one for the last.
PROMPT_ANSWER = 0.05
PROMPT_LOAD = 0.25


@dataclass
class _Connection:
    target: tuple[str, str, Keys]  # with the pod's uid and address
    client: PodClient
    loader: ModelLoader
    settings: str = ""  # a digest of the log and trace settings that were applied, and of that run of Triton
    delivery: asyncio.Task[None] | None = None
    queue_watch: asyncio.Task[None] | None = None

    async def close(self) -> None:
        for task in filter(None, (self.delivery, self.queue_watch)):
            task.cancel()
        await self.loader.cancel()
        await self.client.triton.close()


class PodControl:
    """One resource's pods, with a connection to each."""

    def __init__(self, context: ControllerContext, owner: Owner, requeue: Callable[[], None]) -> None:
        self._context, self._owner, self._requeue = context, owner, requeue
        self._failing_since: dict[tuple[str, str], float] = {}  # by pod and reason
        self._replica_sets: set[str] = set()  # the uids of those that were found to be the Deployment's
        self._bodies: dict[str, Json] = {}
        self._connections: dict[str, _Connection] = {}
        self._delayed_requeue: asyncio.TimerHandle | None = None  # for a call that has ended since the last observation

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))
        self._connections = {}

    async def observe(
        self, resource: InferenceModel, deployment: Json | None, keys: Keys
    ) -> tuple[list[Pod], dict[str, Failure]]:
        """Returns the pods that have not ended, and the evictions by the attempt that had selected the pod."""
        if self._delayed_requeue:
            self._delayed_requeue.cancel()
        self._delayed_requeue = None
        labelled = self._context.cache.owned_by(POD, self._owner)
        labelled = [body for body in labelled if body["metadata"]["labels"].get(names.OWNER) == resource.original_uid]
        ours = await self._of_deployment(labelled, deployment)
        self._bodies = {b["metadata"]["name"]: b for b in ours if not pod_status.has_ended(b, self._context.clock())}
        evictions = {_assignment(body).attempt: why for body in ours if (why := pod_status.eviction_of(body))}
        await self._connect(keys)
        pods = await self._gather(self._observe_pod(body, resource) for body in self._bodies.values())
        return self._with_failure_times(pods), evictions

    async def _of_deployment(self, pods: list[Json], deployment: Json | None) -> list[Json]:
        """Any other pod is never called, since a call carries the control key. A ReplicaSet is looked up only once."""
        namespace, name = self._owner.key
        references = {pod["metadata"]["name"]: each for pod in pods if (each := replica_set_of(pod, name))}
        by_uid = {reference["uid"]: reference for reference in references.values()}
        self._replica_sets &= by_uid.keys()
        for uid, reference in by_uid.items():
            if deployment and uid not in self._replica_sets:
                replica_set = await self._context.client.get(REPLICA_SET, namespace, reference["name"])
                if is_replica_set_of(replica_set, reference, deployment):
                    self._replica_sets.add(uid)
        return [pod for pod in pods if references.get(pod["metadata"]["name"], {}).get("uid") in self._replica_sets]

    def _with_failure_times(self, pods: list[Pod]) -> list[Pod]:
        """A container's waiting state has no time in a pod's status."""
        now, failing = self._context.clock(), [(pod.name, pod.failure.reason) for pod in pods if pod.failure]
        since = self._failing_since = {key: self._failing_since.get(key, now) for key in failing}
        return [replace(pod, failing_since=since[pod.name, pod.failure.reason]) if pod.failure else pod for pod in pods]

    async def _gather(self, calls: Iterable[Awaitable[T]]) -> list[T]:
        if not (begun := list(calls)):
            return []
        async with self._context.slot_released():
            return await asyncio.gather(*begun)

    async def _connect(self, keys: Keys) -> None:
        wanted = {
            name: (body["metadata"]["uid"], address, keys)
            for name, body in self._bodies.items()
            if (address := body.get("status", {}).get("podIP"))
            and "deletionTimestamp" not in body["metadata"]
            and not pod_status.is_on_lost_node(body)
        }
        for name in [name for name, each in self._connections.items() if wanted.get(name) != each.target]:
            await self._connections.pop(name).close()
        for name, target in wanted.items():
            if name not in self._connections:
                client = PodClient(self._context, key_of(self._bodies[name]), *target)
                loader = ModelLoader(client, self._context.clock, self._call_ended)
                self._connections[name] = _Connection(target, client, loader)

    async def _observe_pod(self, body: Json, resource: InferenceModel) -> Pod:
        metadata, attempt = body["metadata"], resource.status.rollout.attempt
        deleted, grace = metadata.get("deletionTimestamp"), metadata.get("deletionGracePeriodSeconds", 0)
        pod = Pod(
            name=metadata["name"],
            template=metadata["labels"].get(names.TEMPLATE, ""),
            revision=metadata["labels"].get(names.REVISION, ""),
            address=body.get("status", {}).get("podIP", ""),
            ready=pod_status.is_ready(body),
            was_ready=pod_status.was_ready(body),
            unready_cause=pod_status.unready_cause(body),
            terminating_since=epoch(deleted) - grace if deleted else None,
            on_lost_node=pod_status.is_on_lost_node(body),
            pulling_since=pod_status.pulling_since(body),
            agent_started_at=pod_status.started_at(body, names.AGENT),
            failure=pod_status.failure_of(body),
            last_exit=pod_status.last_exit_of(body),
            assignment=_assignment(body),
        )
        if (connection := self._connections.get(pod.name)) is None:
            return pod
        client, loader = connection.client, connection.loader
        if (agent := await client.agent_status()) is None:
            return replace(pod, calls=loader.state)
        during_rollout = attempt is not None and attempt.phase is not Phase.FAILED
        await loader.follow_restart(agent, pod.assignment, during_rollout=during_rollout)
        loader.follow_downloads(agent.fetched, attempt.id if attempt else "")
        calls, server = loader.state, None  # read first, so that a load which it calls finished shows in the server
        # Before the counters, so that a call which ends in between shows in one of the two.
        connections = await client.connections() if resource.spec.scale_to_zero and pod.ready else None
        if agent.boot:
            with_queues = resource.spec.autoscaler is not None
            if not agent.starting:
                was_changed = pod.assignment.boot == agent.boot
                server = await client.server_state(agent.layout, with_queues=with_queues, was_changed=was_changed)
            loader.follow_server(server)
            seen = loader.state
            calls = replace(calls, silent_since=seen.silent_since, unloading=seen.unloading, decoupled=seen.decoupled)
        listing_result = await client.listing_result(agent.listed_request) if agent.listed_request else None
        return replace(
            pod, agent=agent, calls=calls, server=server, listing_result=listing_result, connections=connections
        )

    def start_calls(self, actions: Iterable[Action], spec: Spec) -> None:
        """Start the actions that call Triton. Each asks for a reconcile when it ends."""
        for action in actions:
            if isinstance(action, LoadModels):
                self._connections[action.pod.name].loader.start_load(action, spec.rollout.load_timeout)
            elif isinstance(action, RunChecks):
                self._connections[action.pod.name].loader.start_checks(action)

    def _call_ended(self) -> None:
        if not any(connection.loader.state.loading for connection in self._connections.values()):
            self._requeue()
        elif self._delayed_requeue is None:
            self._delayed_requeue = asyncio.get_running_loop().call_later(PROMPT_LOAD, self._requeue)

    async def apply(self, actions: Sequence[Action], config_map: dict[str, str]) -> list[Event]:
        """Carry out the actions that write to the API server. One that fails is decided again next time."""
        assignments = {action.pod.name: action for action in actions if isinstance(action, AssignLayout)}
        labels = {action.pod.name: action.revision for action in actions if isinstance(action, LabelPod)}
        writes = [
            self._patch(name, assignments.get(name), labels.get(name), config_map) for name in assignments | labels
        ]
        writes += [self._delete(action) for action in actions if isinstance(action, ReplacePod)]
        results = await asyncio.gather(*writes, return_exceptions=True)
        for result in results:
            if isinstance(result, ApiError):
                log.log(logging.DEBUG if result.is_outdated else logging.WARNING, "Cannot change a pod: %s", result)
            elif isinstance(result, BaseException):
                raise result
        return [event for result in results if isinstance(result, list) for event in result]

    async def _delete(self, action: ReplacePod) -> list[Event]:
        if terminating := await self._context.client.delete(POD, self._bodies[action.pod.name]):
            self._context.cache.put(POD, terminating)
        return [Event("PodReplaced", f"Deleted pod {action.pod.name}, because {action.reason}.", warning=True)]

    async def _patch(
        self, name: str, action: AssignLayout | None, revision: str | None, config_map: dict[str, str]
    ) -> list[Event]:
        """Both go in one write, since a kubelet takes a second to get to the next change of a pod."""
        metadata = {field: self._bodies[name]["metadata"][field] for field in ("namespace", "name", "uid")}
        if revision:
            metadata["labels"] = {names.REVISION: revision}
        if action:
            order = Order.of(action.assignment, config_map)
            metadata["annotations"] = {names.ASSIGNMENT: json.dumps(order.assignment.dump())}
        write = self._context.client.patch(POD, {"metadata": metadata})
        await self._context.cache.put_response(POD, key_of(self._bodies[name]), write)
        if action is None:
            return []
        connection = self._connections[name]
        if connection.delivery:
            connection.delivery.cancel()
        connection.delivery = asyncio.create_task(self._deliver(connection.client, order, action.pod))
        return list(action.events)

    async def _deliver(self, client: PodClient, order: Order, pod: Pod) -> None:
        if await deliver(client, order, takes_orders=pod.takes_orders):
            self._requeue()

    async def await_prompt_agents(self, actions: Iterable[Action]) -> None:
        """Most agents carry out an order at once. One reconcile can then start the loads of them all."""
        assigned = [self._connections[each.pod.name] for each in actions if isinstance(each, AssignLayout)]
        if deliveries := [connection.delivery for connection in assigned if connection.delivery]:
            await self._gather([asyncio.wait(deliveries, timeout=PROMPT_ANSWER)])

    async def close_idle_connections(self, pods: Iterable[Pod], keys: Keys) -> None:
        targets = [(self._bodies[pod.name]["metadata"]["uid"], pod.address) for pod in pods]
        await self._gather(close_idle_connections(self._context, *each, keys) for each in targets)

    def watch_queues(self, autoscaling: Autoscaling | None) -> None:
        """Reconcile as soon as a queue time may be over its target. None ends the watch."""
        for connection in self._connections.values():
            if connection.queue_watch:
                connection.queue_watch.cancel()
            if autoscaling:
                watch = watch_queues(connection.client, seconds(autoscaling.target_queue_time), self._requeue)
                connection.queue_watch = asyncio.create_task(watch)

    async def apply_settings(self, pods: Iterable[Pod], spec: Spec) -> list[Event]:
        """Give the log and trace settings to each run of Triton that does not have them yet."""
        wanted = settings.wanted(spec.server)
        digests = {pod.name: digest([wanted, pod.agent.boot]) for pod in pods if pod.agent and pod.responsive}
        behind = {name: each for name, each in digests.items() if self._connections[name].settings != each}
        events = await self._gather(self._apply_settings(name, spec, each) for name, each in behind.items())
        return [event for event in events if event]

    async def _apply_settings(self, pod: str, spec: Spec, settings_digest: str) -> Event | None:
        connection, event = self._connections[pod], None
        try:
            await settings.apply(connection.client.triton, spec.server)
        except ResponseError as error:
            message = f"Triton on pod {pod} rejected server.logging or server.tracing: {error}"
            event = Event("SettingsRefused", message, warning=True)
        except TritonError:
            return None
        connection.settings = settings_digest
        return event


def _assignment(pod: Json) -> Assignment:
    try:
        return Assignment.model_validate_json(pod["metadata"].get("annotations", {}).get(names.ASSIGNMENT, "{}"))
    except ValueError:
        return Assignment()
