"""The activator's real routes, in fake pods, and a fake network between them, the clients and the server pods."""

import asyncio
import base64
import math
import zlib
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from urllib.parse import urlsplit

from tests.fakes.api_server import OPERATOR_NAMESPACE
from tests.fakes.clock import VirtualTimeLoop
from triton_operator.activator.answers import RecordingError
from triton_operator.activator.holding import Amount
from triton_operator.activator.routes import Shared
from triton_operator.activator.table import RouteTable
from triton_operator.api import names
from triton_operator.controller.context import ActivatorSettings
from triton_operator.kube.kinds import DEPLOYMENT, ENDPOINT_SLICE, POD, SECRET, SERVICE
from triton_operator.proxy.router import UnavailableError
from triton_operator.triton.client import UnreachableError
from triton_operator.workloads import objects
from triton_operator.workloads.activation import SERVICE_NAME

SETTINGS = ActivatorSettings(OPERATOR_NAMESPACE, "activator", 2)
START_DELAY = 1
DRAIN = 15
ENDPOINT_DELAYS = (0.05, 0.05, 0.5)  # from a pod's change until Kubernetes' own EndpointSlice has it
MESSAGE_DELAYS = (0.001, 0.001, 0.05)
ANSWERS = base64.b64encode(zlib.compress(b'[["http", "/v2", "", "", 200, "{}"]]')).decode()


@dataclass
class Request:
    """One inference through a Service. When it has ended, it has the code that answered it, or an error."""

    sent_at: float
    code: str = ""
    error: str = ""

    @property
    def has_ended(self):
        return bool(self.code or self.error)


class _Pipe:
    """One direction of a WebSocket. None closes it."""

    def __init__(self, clock):
        self._clock, self._queue, self._last = clock, asyncio.Queue(), 0
        self.receive = self._queue.get

    def put(self, text):
        self._last = max(self._last, self._clock.now + self._clock.choose(MESSAGE_DELAYS))
        self._clock.call_later(self._last - self._clock.now, lambda: self._queue.put_nowait(text))

    async def send(self, text):
        self.put(text)


class _Socket:
    def __init__(self, clock):
        self.to_activator, self.to_controller = _Pipe(clock), _Pipe(clock)
        self.send = self.to_activator.send

    async def receive(self):
        if (text := await self.to_controller.receive()) is None:
            raise UnreachableError("the connection was closed")
        return text


class FakeActivator:
    """One pod. It is also its own Network."""

    def __init__(self, env, name, address, key):
        self._env, self.name, self.address, self.key = env, name, address, key
        self.loop, self.routers, self.is_stopping = VirtualTimeLoop(env.clock), {}, False
        self.reaches_pods = True
        self._table, self._requests = RouteTable(Shared(self, Amount(1000, 2**28))), set()

    def kill(self):
        self._env.activators.pods.remove(self)
        self.loop.kill()
        self._env.api.delete(POD, self.name, SETTINGS.namespace, force=True)

    def stop(self):
        """As on SIGTERM."""
        self.is_stopping = True
        stopping = self.loop.create_task(self._table.stop(DRAIN))
        stopping.add_done_callback(lambda task: task.cancelled() or self._env.clock.call_later(0, self._exit))

    def _exit(self):
        if self in self._env.activators.pods:
            self.kill()

    def accept(self, socket):
        serving = self.loop.create_task(self._table.serve(socket.to_activator.receive, socket.to_controller.send))
        serving.add_done_callback(lambda _: socket.to_controller.put(None))

    def infer(self, port, request):
        if port not in self.routers:
            request.error = "connection refused"
            return
        self._requests.add(task := self.loop.create_task(self._infer(self.routers[port], request)))
        task.add_done_callback(self._requests.discard)

    async def _infer(self, router, request):
        try:
            with router.inference() as inference:
                while not _listens(pod := self._env.find_pod(await inference.backend())):  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                _answer(pod, request)
        except UnavailableError as error:
            request.error = str(error)
        except asyncio.CancelledError:
            request.error = "connection reset"
            raise

    async def listen(self, route, router):
        if route.port in self.routers:
            raise OSError("it is in use")
        self.routers[route.port] = router

    async def close(self, port):
        del self.routers[port]
        if self._requests:
            await asyncio.wait(self._requests)

    async def has_ready_models(self, host, models):
        pod = self._env.find_pod(host)
        ready = pod.triton.ready_models() if _listens(pod) else {}
        return all(version in ready.get(name, ()) for name, versions in models.items() for version in versions)

    async def record(self, host, _route):
        if not (self.reaches_pods and _listens(self._env.find_pod(host))):
            raise RecordingError("the activator gets no answer from the pod")
        return ANSWERS


def _listens(pod):
    return bool(pod and pod.triton and not pod.triton.is_silent)


def _answer(pod, request, model="a"):
    if versions := _listens(pod) and pod.triton.ready_models().get(model):
        versions[max(versions)].statistics.successes += 1
        request.code = pod.triton.code_of(model)
    else:
        request.error = f"{pod} does not serve {model}"


class FakeActivators:
    """The chart's Deployment with its pods, and Kubernetes' EndpointSlices and kube-proxy for every Service."""

    def __init__(self, env):
        self._env, self._api, self._clock = env, env.api, env.clock
        self.pods, self._numbers, self._can_start = [], count(1), True
        metadata = {"name": SETTINGS.name, "namespace": SETTINGS.namespace}
        self._api.create(DEPLOYMENT, {"metadata": metadata, "spec": {"replicas": 1}})
        self._api.watchers.append(self._on_change)

    @property
    def replicas(self):
        return self._api.get(DEPLOYMENT, SETTINGS.name, SETTINGS.namespace)["spec"]["replicas"]

    @property
    def next_wakeup(self):
        return min((pod.loop.next_wakeup for pod in self.pods), default=math.inf)

    def run_until_idle(self):
        for pod in self.pods:
            pod.loop.run_until_idle()

    def set_can_start(self, can_start):
        self._can_start = can_start
        self._clock.call_later(START_DELAY, self._sync_pods)

    def upgrade(self):
        """A rolling update: each old pod stops once a new one has run for a while."""
        for index, pod in enumerate(list(self.pods)):
            self._clock.call_later(7 * index, self._start_pod)
            self._clock.call_later(7 * index + 6, lambda pod=pod: pod in self.pods and pod.stop())

    def close(self):
        self._can_start = False
        for pod in list(self.pods):
            pod.kill()

    @asynccontextmanager
    async def connect(self, url, token):
        pod = next((pod for pod in self.pods if pod.address == urlsplit(url).hostname), None)
        if pod is None or pod.key != token:
            raise UnreachableError("connection refused")
        pod.accept(socket := _Socket(self._clock))
        try:
            yield socket
        finally:
            socket.to_activator.put(None)

    def endpoints(self, namespace, service):
        """The addresses and HTTP ports that a new connection may get."""
        return [
            (endpoint["addresses"][0], port["port"])
            for each in self._api.list(ENDPOINT_SLICE, namespace)
            if each["metadata"]["labels"][SERVICE_NAME] == service
            for endpoint in each["endpoints"]
            for port in each["ports"][:1]
        ]

    def send(self, namespace, service):
        request = Request(self._clock.now)
        address, port = self._clock.choose(self.endpoints(namespace, service) or [("", 0)])
        if activator := next((pod for pod in self.pods if pod.address == address), None):
            activator.infer(port, request)
        elif pod := self._env.find_pod(address):
            _answer(pod, request)
        else:
            request.error = f"connection refused by {address or 'a Service without endpoints'}"
        return request

    def _on_change(self, kind, old, new):
        if (new or old)["metadata"]["namespace"] == SETTINGS.namespace:
            if kind is DEPLOYMENT and old and new and old["spec"].get("template") != new["spec"].get("template"):
                self._clock.call_later(START_DELAY, self.upgrade)
            elif kind is DEPLOYMENT or (kind is POD and new is None):
                self._clock.call_later(START_DELAY, self._sync_pods)
        elif kind in (POD, SERVICE):
            self._clock.call_later(self._clock.choose(ENDPOINT_DELAYS), self._sync_endpoints)

    def _sync_pods(self):
        running = [pod for pod in self.pods if not pod.is_stopping]
        for _ in range(self.replicas - len(running)):
            self._start_pod()
        for pod in running if not self.replicas else ():
            pod.stop()

    def _start_pod(self):
        if self._can_start and (key := objects.key_in(self._api.get(SECRET, SETTINGS.name, SETTINGS.namespace))):
            number = next(self._numbers)
            self.pods.append(pod := FakeActivator(self._env, f"activator-{number}", f"10.1.0.{number}", key))
            metadata = {"name": pod.name, "namespace": SETTINGS.namespace, "labels": {names.ACTIVATOR: SETTINGS.name}}
            status = {"phase": "Running", "podIPs": [{"ip": pod.address}]}
            self._api.create(POD, {"metadata": metadata, "spec": {"nodeName": "node"}, "status": status})

    def _sync_endpoints(self):
        for service in self._api.list(SERVICE):
            namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
            pods = (pod for pod in self._env.deployments.pods if pod.ready and pod.is_active)
            selected = (pod for pod in pods if service["spec"]["selector"].items() <= pod.labels.items())
            body = {
                "metadata": {"namespace": namespace, "name": name, "labels": {SERVICE_NAME: name}},
                "ports": [{"port": names.HTTP_PORT}],
                "endpoints": [{"addresses": [pod.address], "conditions": {"ready": True}} for pod in selected],
            }
            self._api.apply(ENDPOINT_SLICE, body)
