"""The real controller as a process that a test can stop, kill or freeze, and its connections to the fakes."""

import asyncio
import logging
import math
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.fakes import triton_grpc
from tests.fakes.activators import SETTINGS
from tests.fakes.api_server import Call
from tests.fakes.clock import VirtualTimeLoop
from triton_operator.api import names
from triton_operator.controller.context import ControllerContext, NotFoundError
from triton_operator.controller.manager import Manager
from triton_operator.kube.cache import Cache
from triton_operator.kube.client import ApiError, KubeClient
from triton_operator.kube.kinds import WATCHED
from triton_operator.protocol.connections import CLOSE_PATH, CONNECTIONS_PATH, Connections
from triton_operator.protocol.orders import ANSWER_WITHIN
from triton_operator.triton.client import UnreachableError
from triton_operator.workloads.defaults import PodDefaults

PING_TIMEOUT = 25
ANSWER_DELAYS = [0.025] * 4 + [1] * int(ANSWER_WITHIN - 1)  # between looks at whether an order has been carried out
_MODEL_VERBS = {"RepositoryModelLoad": "load", "RepositoryModelUnload": "unload"}


class Write(NamedTuple):
    """Something that the operator changed: an object, or with the kind "Triton" or "Agent", that on the pod `name`."""

    verb: str
    kind: str
    namespace: str
    name: str
    body: object
    at: float

    def __str__(self):
        return f"{self.verb} {self.kind} {self.name}"


class InProcessOperator:
    """The operator's successive processes. Each starts with nothing in memory, as a new leader does."""

    def __init__(self, clock, api, find_pod, activators, shadow_proxies):
        self.clock, self.api, self.find_pod, self.activators = clock, api, find_pod, activators
        self.shadow_proxies = shadow_proxies
        self.agent_image = "agent:1"  # A change takes effect at the next start.
        self.compute_time = lambda _result: 0  # how long a thread takes for a pure function
        self.writes, self.write_listeners = [], []
        self.errors = []  # exceptions that the controller did not expect, and those of the fakes that it called
        self.active_since = 0.0  # This is in the future while the operator is down or frozen.
        self._process, self._start_timer, self._kill_plan = None, None, None
        self._waiting_since = self.waiting_until = -math.inf
        self.start()

    def start(self):
        if self._process is None:
            self._process, self.active_since = _Process(self), self.clock.now

    def stop(self, downtime=math.inf):
        """Its calls are abandoned, but the loads that they began go on. It starts again after `downtime` seconds."""
        if self._process:
            self._process.close()
        if self._start_timer:
            self._start_timer.cancel()
        self._process, self._kill_plan, self.active_since = None, None, self.clock.now + downtime
        self._start_timer = self.clock.call_later(downtime, self.start) if downtime < math.inf else None

    def restart(self, downtime=0):
        self.stop(downtime)

    def kill_after(self, writes, downtime=0):
        """Restarts it right after that many more writes. The last of them lands, but its response is lost."""
        self._kill_plan = len(self.writes) + writes, downtime

    @property
    def will_be_killed(self):
        return self._kill_plan is not None

    def freeze(self, duration):
        """Suspends the process, which then finds all that has happened meanwhile at once."""
        if self._process:
            self.active_since = max(self.active_since, self.clock.now + duration)
            self.note_wait(duration)

    @property
    def observing_since(self):
        """The time of the oldest observation that the operator may still be acting on."""
        return min(self.clock.now, self._waiting_since if self.clock.now <= self.waiting_until else math.inf)

    def note_wait(self, duration):
        self._waiting_since = self.observing_since
        self.waiting_until = max(self.waiting_until, self.clock.now + duration + 1e-6)

    def record(self, verb, kind, namespace, name, body):
        self.writes.append(write := Write(verb, kind, namespace, name, body, self.clock.now))
        for listener in self.write_listeners:
            listener(write)
        if self._kill_plan and len(self.writes) >= self._kill_plan[0]:
            self._process.is_killed = True

    @property
    def next_wakeup(self):
        if self._process is None:
            return math.inf
        return self.active_since if self.clock.now < self.active_since else self._process.loop.next_wakeup

    def run_until_idle(self):
        if self._process and self.clock.now >= self.active_since:
            self._process.run_until_idle()
            if self._process.is_killed:
                self.restart(self._kill_plan[1])
        if self.errors:
            raise self.errors.pop(0)


class _ErrorLog(logging.Handler):
    """The controller logs a traceback only for an exception that it did not expect."""

    def __init__(self, errors):
        super().__init__(logging.ERROR)
        self._errors = errors

    def emit(self, record):
        if record.exc_info:
            self._errors.append(record.exc_info[1])


class _Process:
    """One run of the controller, with its event loop, its watches and its connections."""

    def __init__(self, operator):
        self._operator, self._api, self._clock = operator, operator.api, operator.clock
        self.loop, self._cache, self.is_killed = VirtualTimeLoop(operator.clock), Cache(), False
        self._delivered_at, self._error_log = 0, _ErrorLog(operator.errors)
        for kind in WATCHED:
            for body in self._api.list(kind):
                if _is_watched(kind, body):
                    self._cache.put(kind, body)
        self._api.watchers.append(self._on_change)
        logging.getLogger("triton_operator").addHandler(self._error_log)
        self.loop.set_exception_handler(lambda _, event: operator.errors.append(AssertionError(event)))
        self._task = self.loop.create_task(self._run())

    async def _run(self):
        context = ControllerContext(
            client=KubeClient(_Transport(self), self._fence),
            cache=self._cache,
            pod_defaults=PodDefaults(self._operator.agent_image),
            fence=self._fence,
            clock=self._clock.wall_time,
            leading_since=self._clock.wall_time(),
            http_get=self._http_get,
            http_post=self._http_post,
            compute=self._compute,
            dial=lambda address, _options: _Channel(self, address),
            connect=self._operator.activators and self._operator.activators.connect,
            activator=self._operator.activators and SETTINGS,
        )
        await Manager(context).run()

    def run_until_idle(self):
        self.loop.run_until_idle()
        if self._task.done():
            raise AssertionError("the controller has ended") from self._task.exception()

    def close(self):
        self.is_killed = True
        self._api.watchers.remove(self._on_change)
        self._task.cancel()
        self.loop.run_until_idle()
        logging.getLogger("triton_operator").removeHandler(self._error_log)
        left = asyncio.all_tasks(self.loop)
        self.loop.close()
        assert not left, f"tasks outlive the controller: {left}"

    def _on_change(self, kind, old, new):
        if _is_watched(kind, new):
            event = self._cache.put, kind, new
        elif _is_watched(kind, old):
            event = self._cache.drop, kind, new or old
        else:
            return
        self._delivered_at = max(self._delivered_at, self._clock.now + self._api.watch_delay)
        if self._delivered_at > self._clock.now:
            delay = self._delivered_at - self._clock.now
            self._clock.call_later(delay, lambda: self.is_killed or self.loop.call_soon(*event))
        else:
            self.loop.call_soon(*event)

    async def _compute(self, function):
        result = function()
        if delay := self._operator.compute_time(result):
            await self._wait(delay)
        return result

    async def _fence(self):
        """A process that was killed gets no further than its next call."""
        if self.is_killed:
            await asyncio.Future()

    async def _wait(self, duration):
        self._operator.note_wait(duration)
        await asyncio.sleep(duration)
        await self._fence()

    @contextmanager
    def _reporting_errors(self):
        """The controller catches every exception, and must not hide an assertion of the fakes from the test."""
        try:
            yield
        except triton_grpc.RpcError:
            raise
        except Exception as error:
            self._operator.errors.append(error)
            raise

    async def send(self, request):
        await (self._wait(self._api.latency) if self._api.latency else self._fence())
        with self._reporting_errors():
            response = self._api.handle(call := Call.parse(request))
            if response.status == 200 and call.is_write and not call.query.get("dryRun"):
                self._operator.record(
                    call.subresource or call.verb, call.kind.name, call.namespace, call.name, call.body
                )
        await self._fence()
        if response.status == 0:
            raise ApiError(0, f"{request.method} {request.path}: connection refused")
        if response.status == 429 or "Retry-After" in response.headers:
            self._operator.note_wait(int(response.headers.get("Retry-After", 1)))
        return response

    async def _connect(self, host, port, seconds):
        """Returns the pod or None, and the time that is left of the timeout."""
        await self._fence()
        pod = self._operator.find_pod(host)
        if pod and (silence := pod.silent_until.get(port, 0) - self._clock.now) > 0:
            await self._wait(min(silence, seconds))
            seconds -= silence
        return pod, seconds

    async def _http_get(self, url, seconds, max_bytes):
        parts = urlsplit(url)
        pod, seconds = await self._connect(parts.hostname, parts.port, seconds)
        if proxy := self._operator.shadow_proxies.at(parts.hostname):
            return proxy.report(url)[:max_bytes]
        body = None
        with self._reporting_errors():
            if pod and pod.agent and seconds > 0 and parts.path == CONNECTIONS_PATH:
                ago = pod.streamed_at and self._operator.clock.now - pod.streamed_at
                body = Connections(open=pod.connections, streamed_ago=ago).model_dump_json().encode()
            elif pod and seconds > 0 and parts.port == names.AGENT_PORT:
                body = pod.agent and pod.agent.get(parts.path, pod.triton)
            elif pod and seconds > 0 and parts.port == names.METRICS_PORT:
                body = pod.triton and triton_grpc.metrics_text(pod.triton).encode()
        if body is None and pod and pod.agent and seconds > 0 and parts.port == names.AGENT_PORT:
            raise NotFoundError(url)
        if body is None:
            raise UnreachableError(f"{url} does not answer")
        return body[:max_bytes]

    async def _http_post(self, url, body, seconds):
        parts = urlsplit(url)
        pod, seconds = await self._connect(parts.hostname, parts.port, seconds)
        if proxy := self._operator.shadow_proxies.at(parts.hostname):
            proxy.order(url, body)
            return
        if pod and parts.path.startswith(CLOSE_PATH):
            self._operator.record("close", "Agent", pod.namespace, pod.name, None)
            return
        with self._reporting_errors():
            if assignment := pod and seconds > 0 and pod.post(url, body):
                self._operator.record("order", "Agent", pod.namespace, pod.name, assignment)
        if not assignment:
            raise UnreachableError(f"{url} does not answer")
        for delay in ANSWER_DELAYS:
            await asyncio.sleep(delay)
            if pod.agent is None or pod.agent.has_carried_out(assignment):
                return

    async def call_triton(self, address, method, request, metadata, seconds):
        pod, seconds = await self._connect(address.partition(":")[0], names.GRPC_PORT, seconds)
        if seconds <= 0:
            raise triton_grpc.rpc_error("DEADLINE_EXCEEDED", "Deadline Exceeded")
        if pod and pod.is_frozen:
            await self._wait(min(seconds, PING_TIMEOUT))
            raise triton_grpc.rpc_error("DEADLINE_EXCEEDED" if seconds < PING_TIMEOUT else "UNAVAILABLE", "no answer")
        if pod is None or pod.triton is None or pod.triton.is_silent:
            raise triton_grpc.rpc_error("UNAVAILABLE", "Connection refused")
        with self._reporting_errors():
            if method in _MODEL_VERBS:
                self._operator.record(_MODEL_VERBS[method], "Triton", pod.namespace, pod.name, request.model_name)
            return await triton_grpc.call(pod.triton, method, request, metadata, seconds)


class _Transport:
    def __init__(self, process):
        self.send = process.send

    async def close(self):
        pass


class _Channel:
    """A stand-in for grpc.aio.Channel."""

    def __init__(self, process, address):
        self._process, self._address = process, address

    def unary_unary(self, path, **_):
        def call(request, *, timeout, metadata=None):
            return self._process.call_triton(self._address, path.rpartition("/")[2], request, metadata, timeout)

        return call

    def stream_stream(self, path, **_):
        async def call(requests, **options):
            for request in requests:
                yield await self.unary_unary(path)(request, **options)

        return call

    async def close(self):
        pass


def _is_watched(kind, body):
    """The operator's watches select by the presence of a label, or by name."""
    if body is None or kind not in WATCHED:
        return False
    selector, metadata = WATCHED[kind], body["metadata"]
    has_label = not selector.labels or selector.labels in metadata.get("labels", {})
    return has_label and selector.fields in ("", f"metadata.name={metadata['name']}")
