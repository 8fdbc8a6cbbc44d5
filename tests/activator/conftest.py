"""A real activator in front of a real Triton. The test takes the controller's part, over the real WebSocket."""

import asyncio
import os
import signal
import socket
import subprocess
import threading
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace

import pytest
from aiohttp import web
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from tests.cluster.harness import eventually
from tests.cluster.models import code, config, tensor
from tests.cluster.streams import CODE as STREAMING
from tests.profiler.sleeping_models import write_model, write_tritonserver
from triton_operator.activator.answers import Servers
from triton_operator.activator.holding import Amount
from triton_operator.activator.main import RealNetwork, application
from triton_operator.activator.routes import Shared
from triton_operator.activator.table import RouteTable
from triton_operator.controller import pod_http
from triton_operator.protocol.activator import ROUTE_PORTS, ROUTES_PATH, Report, Route, Update
from triton_operator.proxy import http
from triton_operator.workloads import flags

KEY, HOST = "secret", "127.0.0.1"
LIMIT = Amount(requests=20, bytes=2**20)
MODELS = {"m": [1], "streams": [1]}

# The first input says what to do: 7 raises, 8 runs until it is cancelled, and 9 answers with a header of the request.
ON_REQUEST = """
        if x.flat[0] == 7:
            raise ValueError("seven")
        if x.flat[0] == 8:
            open(os.environ["MARKS"] + "/began", "w").close()
            for _ in range(6000):
                if request.is_cancelled():
                    open(os.environ["MARKS"] + "/cancelled", "w").close()
                    break
                time.sleep(0.01)
        if x.flat[0] == 9:
            x = np.full_like(x, float(json.loads(request.parameters())["x-factor"]))
"""


def free_port_pair():
    """Below the ports of outgoing connections, which could take one before it is used."""
    for port in ROUTE_PORTS[os.getpid() % 1000 * 10 :]:
        with suppress(OSError), socket.create_server(("", port)), socket.create_server(("", port + 1)):
            if port not in _GIVEN:
                _GIVEN.add(port)
                return port
    raise AssertionError("no ports are free")


_GIVEN = set()


@pytest.fixture(scope="session")
def marks(tmp_path_factory):
    return tmp_path_factory.mktemp("marks")


@pytest.fixture(scope="session")
def triton(tmp_path_factory, marks):
    """Its HTTP port, with gRPC on the next one. It has a server pod's flags."""
    folder = tmp_path_factory.mktemp("triton")
    write_model(
        folder / "models",
        "m",
        code(2, on_request=f"pass{ON_REQUEST}"),
        config(input=[tensor("IN", dims=[-1])], output=[tensor("OUT", dims=[-1]), tensor("WHO", "TYPE_STRING", [1])]),
    )
    decoupled = config(output=[tensor("OUT")], model_transaction_policy={"decoupled": True})
    write_model(folder / "models", "streams", STREAMING.format(how="start"), decoupled)
    with running_triton(folder, marks) as port:
        yield port


@contextmanager
def running_triton(folder, marks):
    """Serves the folder's `models`, which must have one named m."""
    port = free_port_pair()
    command = [
        write_tritonserver(folder),
        *flags.command_line(8, [], [])[1:],
        f"--model-repository={folder / 'models'}",
    ]
    command += [f"--{each}-header-forward-pattern=x-factor" for each in ("http", "grpc")]
    command += [f"--http-port={port}", f"--grpc-port={port + 1}", f"--http-address={HOST}", f"--grpc-address={HOST}"]
    command += ["--allow-metrics=false", "--load-model=*"]

    def is_up():
        assert server.poll() is None
        with suppress(InferenceServerException, OSError), InferenceServerClient(f"{HOST}:{port + 1}") as client:
            socket.create_connection((HOST, port)).close()
            return client.is_model_ready("m")

    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": os.environ | {"MARKS": str(marks)}}
    with subprocess.Popen(command, start_new_session=True, **options) as server:
        try:
            eventually(is_up, "Triton to start")
            yield port
        finally:
            os.killpg(server.pid, signal.SIGKILL)


class Activator:
    """It runs in a thread, so that a test can use Triton's blocking clients."""

    def __init__(self, triton):
        self._loop, self._stack, self._triton = asyncio.new_event_loop(), AsyncExitStack(), triton
        self.routes, self.states = {}, {}
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self._start())

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    async def _start(self):
        session = await self._stack.enter_async_context(http.session())
        self.shared = Shared(RealNetwork(Servers(session, self._triton, self._triton + 1)), replace(LIMIT))
        self.table = RouteTable(self.shared)
        runner = web.AppRunner(application(self.table, KEY), shutdown_timeout=0.1)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, HOST, 0).start()
        self.url = f"http://{HOST}:{runner.addresses[0][1]}{ROUTES_PATH}"
        self.session = await self._stack.enter_async_context(pod_http.session())
        self._socket = await self._stack.enter_async_context(pod_http.connect(self.session, self.url, KEY))
        self._stack.callback(asyncio.create_task(self._listen()).cancel)

    async def _listen(self):
        while True:
            self.states |= {
                each.resource: each for each in Report.model_validate_json(await self._socket.receive()).routes
            }

    def close(self):
        for resource in self.routes:
            self.set(resource, backends=[HOST])
        self.run(self.table.stop(0))
        self.run(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def set(self, resource="ns/web", **changes):
        """Changes a route, and returns when the activator follows it."""
        first = {"resource": resource, "period": "", "models": MODELS, "wake_timeout": 100}
        old = self.routes.get(resource) or Route(port=free_port_pair(), **first)
        route = self.routes[resource] = old.replace(**changes).with_id()
        self.run(self._socket.send(Update(resource=resource, route=route).model_dump_json(by_alias=True)))
        return self.wait(lambda state: state.route == route.id, resource)

    def wait(self, test, resource="ns/web"):
        return eventually(lambda: (state := self.states.get(resource)) and test(state) and state, "a report", 0.005)

    def fall_asleep(self, resource="ns/web"):
        """Returns the HTTP port."""
        self.set(resource, backends=[HOST], record=True, period="falling asleep")
        state = self.wait(lambda state: (state.recorded and state.port) or state.error, resource)
        assert not state.error
        self.set(resource, backends=[], record=False, answers=state.recorded, period="asleep")
        return state.port

    def wake_on_request(self, resource="ns/web"):
        self.wait(lambda state: state.requested, resource)
        self.set(resource, starting=[HOST])


@pytest.fixture
def activator(triton):
    activator = Activator(triton)
    yield activator
    activator.close()


@pytest.fixture
def port(activator):
    return activator.fall_asleep()
