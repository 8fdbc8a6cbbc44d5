"""Two nodes under load. Draining one fails no request, and losing one needs nobody's help."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.cluster.harness import TIMEOUT, eventually, is_true
from tests.cluster.models import CLIENT_IMAGE, IMAGE, NEXT_IMAGE, code, manifest, model
from tests.cluster.test_faults import BLOCKABLE
from triton_sandbox.traffic import client_pod

pytestmark = pytest.mark.shape(nodes=2)

FIRST, SECOND = "sandbox", "sandbox-2"
TWO_VERSIONS = {"m": model(2, code(3, BLOCKABLE), version=1)}

CONNECT = """
import json, socket, sys
try:
    socket.create_connection((sys.argv[1], 8000), timeout=5)
except OSError as error:
    print(json.dumps(type(error).__name__))
"""


@pytest.fixture(autouse=True)
def _both_nodes_take_pods(cluster):
    yield
    cluster.kubectl("uncordon", FIRST, SECOND)


def name_of(pod):
    return pod["metadata"]["name"]


def nodes_of(web):
    return sorted(pod["spec"].get("nodeName", "") for pod in web.pods())


def on_second_node(web):
    return [pod for pod in web.pods() if pod["spec"].get("nodeName") == SECOND]


def serve_on_both_nodes(ns):
    web = ns.serve(manifest(TWO_VERSIONS, replicas=2))
    assert nodes_of(web) == [FIRST, SECOND]
    return web


def start_a_load_on_second_node(web):
    """Change the version in place, and return the second node's pod once it is blocked in its load."""
    (pod,) = on_second_node(web)
    web.shell(pod, "touch /tmp/load-blocked")
    web.patch(models={"m": {"version": 2}})
    eventually(lambda: web.shell(pod, "ls /tmp/load-begun || true"), "its load")
    return pod


def start_new_pods_on_second_node(web, listener):
    """Change the image. Each new pod's load waits on a connection to the listener; return the first pod's."""
    waits = f"""
        try: socket.create_connection({listener.getsockname()}).recv(1)
        except OSError: pass"""
    listener.settimeout(TIMEOUT)
    web.ns.cluster.kubectl("cordon", FIRST)
    web.patch(server={"image": NEXT_IMAGE}, models={"m": model(2, code(3, waits), version=2)})
    connection, _ = listener.accept()
    web.ns.cluster.kubectl("uncordon", FIRST)
    assert images_of(on_second_node(web)) == {IMAGE, NEXT_IMAGE}
    return connection


def images_of(pods):
    return {pod["spec"]["containers"][0]["image"] for pod in pods}


@contextmanager
def draining(web):
    """Run `kubectl drain` on the second node. The block starts at the first eviction, and then waits for the rest."""
    before = len(on_second_node(web))
    assert before
    with ThreadPoolExecutor() as pool:
        drain = pool.submit(web.ns.cluster.kubectl, "drain", SECOND, "--delete-emptydir-data", f"--timeout={TIMEOUT}s")
        eventually(lambda: drain.done() or len(on_second_node(web)) < before, "an eviction")
        yield
        drain.result()
    assert web.ns.cluster.get("pods", "-A", f"--field-selector=spec.nodeName={SECOND}")["items"] == []


def wait_until_settled(web, replicas):
    """Wait until the resource is Ready now, with every replica on the first node."""

    def is_settled():
        resource, pods = web.ns.get("im", web.name), web.pods()
        assert not is_true(resource, "Stalled"), resource["status"]
        ready = [pod["spec"]["nodeName"] for pod in pods if is_true(pod, "Ready")]
        return is_true(resource, "Ready") and len(pods) == replicas and ready == [FIRST] * replicas

    eventually(is_settled, "every replica to be ready on the first node", every=0.5)


def assert_none_failed(traffic):
    print(f"{len(traffic.replies)} requests")
    assert traffic.failures == []


def test_replicas_are_spread_and_a_drain_at_rest_fails_no_request(ns, cluster, operator):
    operator.move_to(FIRST)
    # Left to itself, the scheduler would rather put both replicas on the empty node than one on this full one.
    allocatable = cluster.get("node", FIRST)["status"]["allocatable"]
    cpu, memory = int(allocatable["cpu"]) * 1000, int(allocatable["memory"].removesuffix("Ki"))
    neighbour = client_pod("neighbour", CLIENT_IMAGE)
    neighbour["spec"]["nodeName"] = SECOND
    neighbour["spec"]["containers"][0]["resources"] = {
        "requests": {"cpu": f"{cpu * 85 // 100}m", "memory": f"{memory * 9 // 10}Ki"}
    }
    ns.apply(neighbour)
    web = serve_on_both_nodes(ns)
    ns.kubectl("delete", "pod", "neighbour")

    with web.traffic() as traffic:
        names = set(map(name_of, web.pods()))
        eventually(lambda: {reply.who.partition("/")[0] for reply in traffic.replies} >= names, "answers from both")
        assert all("Started GRPCInferenceService" in ns.kubectl("logs", name) for name in names)
        with draining(web):
            pass
        wait_until_settled(web, 2)
        assert traffic.answers() == {2}
    assert_none_failed(traffic)


@pytest.mark.parametrize("operator_node", [FIRST, SECOND], ids=["operator stays", "operator is evicted too"])
def test_a_drain_during_a_load_in_place_fails_no_request(ns, operator, operator_node):
    operator.move_to(operator_node)
    web = serve_on_both_nodes(ns)
    with web.traffic() as traffic:
        pod = start_a_load_on_second_node(web)
        with draining(web):
            web.shell(pod, "rm /tmp/load-blocked")
        web.wait_ready()
        wait_until_settled(web, 2)
        assert (web.answers(), traffic.answers()) == ([3, 3], {3})
    assert_none_failed(traffic)


def test_a_drain_during_a_rollout_on_new_pods_fails_no_request(ns, cluster, operator, listener):
    operator.move_to(FIRST)
    web = serve_on_both_nodes(ns)
    with web.traffic() as traffic:
        with start_new_pods_on_second_node(web, listener):
            cluster.kubectl("cordon", SECOND)
        # The first new pod serves on the second node. The other is loading on the first, beside the last old pod.
        with listener.accept()[0], listener:
            with draining(web):
                pass
            assert images_of(web.pods()) == {IMAGE, NEXT_IMAGE}
        web.wait_ready()
        wait_until_settled(web, 2)
        assert (web.answers(), traffic.answers(), images_of(web.pods())) == ([3, 3], {3}, {NEXT_IMAGE})
    assert_none_failed(traffic)


def test_a_single_replica_is_drained_with_no_failure_if_it_serves_until_the_next_has_started(ns, cluster):
    cluster.kubectl("cordon", FIRST)
    web = ns.serve(manifest({"m": model(2)}, rollout={"drain": "25s"}))
    cluster.kubectl("uncordon", FIRST)
    with web.traffic() as traffic:
        with draining(web):
            pass
        wait_until_settled(web, 1)
        assert traffic.answers() == {2}
    assert len({reply.who for reply in traffic.replies}) == 2
    assert_none_failed(traffic)


def assert_recovers_without_second_node(web, lost):
    address = next(pod["status"]["podIP"] for pod in lost if is_true(pod, "Ready"))
    assert web.ns.python(CONNECT, address) == "TimeoutError"
    web.wait_ready()
    wait_until_settled(web, 2)
    with web.traffic() as traffic:  # a new client, because a connection to the lost node hangs until TCP gives up
        assert (web.answers(), traffic.answers()) == ([3, 3], {3})
    assert_none_failed(traffic)
    # Only their kubelet could confirm that they have ended.
    assert all("deletionTimestamp" in web.ns.get("pod", name_of(pod))["metadata"] for pod in lost)


def test_a_node_is_lost_with_the_operator_during_a_load_in_place(ns, operator, faults):
    operator.move_to(SECOND)
    web = serve_on_both_nodes(ns)
    with web.traffic():
        pod = start_a_load_on_second_node(web)
        with faults.node_lost(SECOND):
            assert_recovers_without_second_node(web, [pod])
            restarts = web.restart_counts()

    eventually(lambda: len(ns.get("pods")["items"]) == 2, "the node to end its old pod", every=1)
    assert (web.restart_counts(), is_true(ns.get("im", "web"), "Ready")) == (restarts, True)


def test_a_node_is_lost_during_a_rollout_on_new_pods(ns, operator, faults, listener):
    operator.move_to(FIRST)
    web = serve_on_both_nodes(ns)
    with web.traffic(), start_new_pods_on_second_node(web, listener):
        listener.close()
        lost = on_second_node(web)
        with faults.node_lost(SECOND):
            assert_recovers_without_second_node(web, lost)
            assert images_of(web.pods()) == {NEXT_IMAGE}
