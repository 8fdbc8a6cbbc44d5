"""A leader that freezes, a watch that dies, an API server that is overloaded, and servers that hang.

The operators here are real processes on the real API server, behind a proxy that injects the fault.
"""

import json
import selectors
import signal
import socket
import threading
from contextlib import ExitStack
from functools import partial

import pytest

from tests.cluster.fake_api_proxy import FakeApiProxy
from tests.cluster.harness import eventually
from tests.cluster.models import manifest, model
from triton_operator.controller.context import WORKERS

pytestmark = pytest.mark.alone

NO_PODS = manifest({"m": model(2)}, replicas=0)


@pytest.fixture
def proxy(cluster, operator):
    with operator.stopped(), cluster.proxy() as upstream, FakeApiProxy(upstream) as proxy:
        yield proxy


@pytest.fixture
def start(ns, tmp_path, proxy):
    with ExitStack() as stack:
        yield lambda name, *args, at=proxy: stack.enter_context(at.operator(tmp_path, ns.name, name, *args))


def surge(ns):
    return ns.get("deployment", "web")["spec"]["strategy"]["rollingUpdate"]["maxSurge"]


def test_a_leader_frozen_during_a_reconcile_writes_nothing_when_it_resumes(ns, proxy, start):
    first = start("first", "--lease-seconds=5")
    web = ns.serve(NO_PODS)
    frozen = threading.Event()

    def freeze(request):
        if request.method == "PATCH" and "/services/" in request.path and not frozen.is_set():
            first.process.send_signal(signal.SIGSTOP)  # the answer then waits in its socket
            frozen.set()

    with FakeApiProxy(proxy.upstream) as other:
        second = start("second", "--lease-seconds=5", at=other)
        assert (first.is_leader, second.is_leader) == (True, False)
        proxy.before_each_chunk = freeze
        web.patch(service={"annotations": {"a": "b"}}, rollout={"maxSurge": 2})
        eventually(frozen.is_set, "its first write")
        web.patch(rollout={"maxSurge": 3}).wait_ready()
        assert second.is_leader

        asleep = len(proxy.requests)
        first.process.send_signal(signal.SIGCONT)
        eventually(lambda: sum("/leases/" in each.path for each in proxy.requests[asleep:]) > 5, "it to stand by")
        assert [each for each in proxy.requests[asleep:] if each.method != "GET"] == []
        assert (first.is_leader, surge(ns)) == (False, 3)

        second.process.kill()
        web.patch(rollout={"maxSurge": 4}).wait_ready()
        assert (first.is_leader, surge(ns)) == (True, 4)


def test_liveness_fails_for_a_dead_watch_and_not_for_a_dead_api_server(ns, proxy, start):
    running, revived = start("only", "--resync-seconds=2"), threading.Event()
    web = ns.serve(NO_PODS)
    assert running.get("/healthz") == "ok"

    proxy.before_each_chunk = lambda request: "inferencemodels?watch" in request.path and revived.wait(600)
    web.patch(rollout={"maxSurge": 2})
    eventually(lambda: running.get("/healthz") == "503changes no longer arrive for inferencemodels", "it to be noticed")
    assert surge(ns) == 1

    proxy.override = lambda _: (503, {})
    eventually(lambda: running.get("/healthz") == "ok", "a restart to be of no use")
    proxy.override = lambda _: None
    revived.set()
    web.wait_ready()
    assert surge(ns) == 2


def test_retry_after_delays_every_request_except_lease_renewals(ns, proxy, start):
    running, refused = start("only", "--lease-seconds=5"), []
    web = ns.serve(NO_PODS)

    def refuse_once(request):
        if request.method == "PATCH" and not refused:
            refused.append(request)
            return 429, {"Retry-After": "6"}
        return None

    proxy.override = refuse_once
    web.patch(rollout={"maxSurge": 2})
    (refusal,) = eventually(lambda: refused, "a write")
    other = ns.model(manifest({"m": model(2)}, replicas=0, name="other"))
    web.wait_ready()
    other.wait_ready()
    meanwhile = [each for each in proxy.requests if refusal.at < each.at < refusal.at + 6]
    assert [each for each in meanwhile if each.is_reconcile_request] == []
    assert any(each.method == "PUT" and "/leases/" in each.path for each in meanwhile)
    assert (running.is_leader, surge(ns), "ReconcileFailed" in dict(web.events())) == (True, 2, False)


class FakeHungAgents:
    """They accept connections and never answer. So many real pods would not fit the machine."""

    ADDRESS = "127.80.10.1"

    def __init__(self):
        self._listener, self._selector = socket.create_server((self.ADDRESS, 8010)), selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)

    def waiting(self):
        while events := self._selector.select(0):
            for key, _ in events:
                if key.fileobj is self._listener:
                    self._selector.register(self._listener.accept()[0], selectors.EVENT_READ)
                elif not key.fileobj.recv(4096):
                    self._selector.unregister(key.fileobj).fileobj.close()
        return len(self._selector.get_map()) - 1

    def close(self):
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()


def test_hung_servers_do_not_block_other_resources(ns, start, request):
    agents, count = FakeHungAgents(), 5 * WORKERS
    request.addfinalizer(agents.close)
    listed = partial(dict, apiVersion="v1", kind="List")
    first, unscheduled = start("first"), {"podTemplate": {"spec": {"schedulerName": "none"}}}
    ns.apply(listed(items=[manifest({"m": model(2)}, 1, f"hung-{number}", unscheduled) for number in range(count)]))
    pods = eventually(lambda: len(found := ns.get("pods")["items"]) == count and found, "a pod for each", every=1)
    first.process.terminate()
    first.process.wait()
    addressed = json.dumps(listed(items=[pod | {"status": {"podIP": agents.ADDRESS}} for pod in pods]))
    ns.kubectl("replace", "--subresource=status", "-f", "-", stdin=addressed)

    start("second")
    eventually(lambda: agents.waiting() == count, "every one to be waited for at once", every=0.05)
    ns.serve(NO_PODS).patch(rollout={"maxSurge": 2}).wait_ready()
    assert surge(ns) == 2
