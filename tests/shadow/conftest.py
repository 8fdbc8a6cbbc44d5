"""A real shadow proxy in front of a real Triton. The test takes the controller's part."""

import asyncio
import threading
import urllib.request
from contextlib import closing
from itertools import count
from urllib.error import URLError

import pytest

from tests.activator.conftest import HOST, free_port_pair, running_triton
from tests.cluster.harness import eventually
from tests.cluster.models import calls, code, config, tensor
from tests.cluster.streams import CODE as STREAMING
from tests.profiler.sleeping_models import write_model
from triton_operator.agent.redirects import script_for
from triton_operator.api import names
from triton_operator.protocol import shadow as protocol
from triton_operator.protocol.shadow import ProxyOrder, ProxyReport, ShadowedModel, ShadowTrial
from triton_operator.shadow.main import Ports, Settings, serve

TOKEN = "secret"
ERRS = 'return pb.InferenceResponse(error=pb.TritonError(f"bad input {x}", pb.TritonError.UNAVAILABLE))'

# The first input says what to do. Both revisions refuse 1, and the candidate is bad in a way of its own for each other.
SERVING = f"if x.flat[0] == 1: {ERRS}"
CANDIDATE = f"""if x.flat[0] in (1, 2): {ERRS}
        if x.flat[0] == 3: x = x * np.nan
        if x.flat[0] == 4: x = x.reshape(1, 2, -1)
        if x.flat[0] == 5: x = x + 1
        if x.flat[0] == 6:
            while os.path.exists(os.environ["MARKS"] + "/hang"): time.sleep(0.01)"""
ADDS_UP = """if not hasattr(self, "sums"): self.sums = {}
        x = self.sums[request.correlation_id()] = x + self.sums.get(request.correlation_id(), 0)"""


@pytest.fixture(scope="session")
def marks(tmp_path_factory):
    return tmp_path_factory.mktemp("marks")


def write_models(models):
    flexible = config(input=[tensor("IN", dims=[-1])], output=[tensor("OUT", dims=[-1]), config()["output"][1]])
    write_model(models, "m", code(2, on_request=SERVING), flexible)
    write_model(models, "hidden-m", code(2, on_request=CANDIDATE), flexible)
    sequences = {"oldest": {}, "max_sequence_idle_microseconds": 10**9}  # By default, Triton waits for 1 s.
    for name in ("sums", "hidden-sums"):
        write_model(models, name, code(1, on_request=ADDS_UP), config(sequence_batching=sequences))
    decoupled = config(output=[tensor("OUT")], model_transaction_policy={"decoupled": True})
    write_model(models, "streams", STREAMING.format(how="start"), decoupled)
    caller = calls("m", 1).replace("self.calls += 1", "assert isinstance(request, pb.InferenceRequest)")
    write_model(models, "bls", caller, config())
    write_model(models, "hidden-bls", caller, config(default_model_filename=names.REDIRECT_SCRIPT))
    (models / "hidden-bls/1" / names.REDIRECT_SCRIPT).write_text(script_for("hidden-bls", "bls", "model.py"))


@pytest.fixture(scope="session")
def triton(tmp_path_factory, marks):
    """Its HTTP port, with gRPC on the next one. It has a server pod's flags."""
    folder = tmp_path_factory.mktemp("triton")
    write_models(folder / "models")
    with running_triton(folder, marks) as port:
        yield port


class Proxy:
    """It runs in a thread, so that a test can use Triton's blocking clients."""

    def __init__(self, triton):
        self.port, self._control, self._trials = free_port_pair(), free_port_pair(), count()
        ports = Ports(self.port, self.port + 1, self._control + 1, self._control)
        settings = Settings(protocol.digest_of(TOKEN), 0.2, ports=ports, server_ports=Ports(triton, triton + 1))
        self._loop, self._stop, self._order = asyncio.new_event_loop(), asyncio.Event(), ProxyOrder(backends=[HOST])
        self.thread = threading.Thread(target=self._loop.run_until_complete, args=[serve(settings, self._stop)])
        self.thread.start()
        eventually(lambda: self.status_of("/metrics") == 200, "the proxy to start", 0.02)

    def close(self):
        self._loop.call_soon_threadsafe(self._stop.set)
        self.thread.join()
        self._loop.close()

    def call(self, path, body=None, token=TOKEN):
        with urllib.request.urlopen(f"http://{HOST}:{self._control}{path}?token={token}", body) as response:
            return response.read()

    def status_of(self, path, body=None, token=TOKEN):
        try:
            self.call(path, body, token)
        except URLError as error:
            return getattr(error, "code", None)
        return 200

    def send(self, **changes):
        self._order = self._order.replace(**changes)
        self.call(protocol.ORDER_PATH, self._order.model_dump_json(by_alias=True).encode())

    def start_trial(self, answer_within=600, **fields):
        fields = {"versions": [1], "serving_version": 1, "limit": 999} | fields
        models = {
            name: ShadowedModel(loaded_as=f"hidden-{name}", has_sequences=name == "sums", **fields)
            for name in ("m", "sums", "bls")
        }
        trial = ShadowTrial(
            id=str(next(self._trials)), address=HOST, models=models, ordered=list(models), answer_within=answer_within
        )
        self.send(trial=trial)
        eventually(lambda: self.report().reaches_candidate, "the proxy to reach Triton", 0.02)

    def report(self):
        """This also renews the order, as each reconcile does."""
        self.send()
        return ProxyReport.model_validate_json(self.call(protocol.REPORT_PATH))

    def counts(self, requests, model="m"):
        """Waits until so many requests are accounted for."""

        def settled():
            counts = self.report().models[model]
            return counts.compared + sum(counts.skipped.values()) >= requests and counts

        return eventually(settled, f"{requests} results", 0.02)


@pytest.fixture
def proxy(triton):
    with closing(Proxy(triton)) as proxy:
        proxy.start_trial()
        yield proxy
