"""Fixtures for tests on a real cluster: the sandbox, or the one that TRITON_TEST_KUBECONFIG names."""

import fcntl
import os
import secrets

import pytest

import triton_sandbox
from tests.cluster.harness import Cluster, Namespace
from tests.cluster.models import CLIENT_IMAGE
from tests.cluster.operator import Operator
from tests.stores.fakes import FakeWire
from triton_sandbox.faults import Faults
from triton_sandbox.traffic import ClientPod, client_pod


@pytest.fixture(scope="session")
def locks(tmp_path_factory):
    """A folder that all workers of this run share."""
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


@pytest.fixture(scope="session")
def cluster(locks):
    if kubeconfig := os.environ.get("TRITON_TEST_KUBECONFIG"):
        path = os.pathsep.join([str(triton_sandbox.clients()), os.environ["PATH"]])
        return Cluster({**os.environ, "KUBECONFIG": kubeconfig, "PATH": path})
    with (locks / "cluster-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (locks / "cluster-ready").exists():
            try:
                triton_sandbox.up()
            except triton_sandbox.PrerequisiteError as error:
                if os.environ.get("CI"):
                    raise
                pytest.skip(f"NO CLUSTER TEST HAS RUN, since the sandbox cannot: {error}")
            (locks / "cluster-ready").touch()
    return Cluster(triton_sandbox.current().env)


@pytest.fixture(scope="session")
def client(cluster):
    namespace = f"test-clients-{secrets.token_hex(3)}"
    cluster.create_namespace(namespace)
    cluster.apply(client_pod("client", CLIENT_IMAGE), "-n", namespace)
    cluster.kubectl("wait", "pod/client", "-n", namespace, "--for=condition=Ready", "--timeout=300s")
    yield ClientPod(namespace, "client", cluster.env)
    cluster.kubectl("delete", "namespace", namespace, "--wait=false")


@pytest.fixture
def turn(request, locks):
    """Shared, or exclusive for a test marked `alone`. The turnstile keeps those from waiting for ever."""
    alone = request.node.get_closest_marker("alone")
    with (locks / "room").open("w") as room:
        with (locks / "turnstile").open("w") as turnstile:
            fcntl.flock(turnstile, fcntl.LOCK_EX)
            fcntl.flock(room, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


@pytest.fixture
def gpus(cluster, locks):
    """Every GPU of the cluster, for this test alone. Ask for it before `ns`, whose pods then go first."""
    with (locks / "gpus").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        nodes = cluster.get("nodes")["items"]
        count = sum(int(node["status"]["allocatable"].get("nvidia.com/gpu", 0)) for node in nodes)
        if not count or count % 3:
            pytest.skip(f"three pods cannot hold all of this cluster's {count} GPUs")
        yield count


@pytest.fixture
def ns(cluster, client, turn):
    """A namespace of this test's own, which enforces the restricted Pod Security level."""
    namespace = Namespace(cluster, f"test-{secrets.token_hex(4)}", client)
    yield namespace
    try:
        print(namespace.evidence())  # pytest shows it only if the test failed
    finally:
        namespace.close()
    namespace.assert_conditions_were_always_sound()


@pytest.fixture
def operator(cluster, turn):
    operator = Operator(cluster)
    yield operator
    print(operator.evidence())


@pytest.fixture
def sandbox(cluster):
    if os.environ.get("TRITON_TEST_KUBECONFIG"):
        pytest.skip("this needs the node itself, or a server that only the sandbox's pods can reach")
    return triton_sandbox.current()


@pytest.fixture
def faults(sandbox):
    return Faults(sandbox)


@pytest.fixture
def listener(sandbox):
    return sandbox.listen()


@pytest.fixture
def wire(minio, listener):
    with FakeWire(minio.port, listener) as wire:
        yield wire


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker("cluster")
