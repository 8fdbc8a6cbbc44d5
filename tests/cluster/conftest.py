"""Fixtures for tests on a real cluster: the sandbox, or the one that TRITON_TEST_KUBECONFIG names."""

import fcntl
import os
import secrets
from contextlib import closing

import pytest

import triton_sandbox
from tests.cluster.harness import Cluster, Namespace
from tests.cluster.models import CLIENT_IMAGE
from tests.cluster.operator import Operator
from tests.cluster.pvc import Pvc
from tests.stores.fakes import FakeWire
from triton_sandbox.faults import Faults
from triton_sandbox.traffic import ClientPod, client_pod


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """A folder that all workers of this run share."""
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


@pytest.fixture(scope="session")
def cluster(shared_folder):
    if kubeconfig := os.environ.get("TRITON_TEST_KUBECONFIG"):
        path = os.pathsep.join([str(triton_sandbox.clients()), os.environ["PATH"]])
        return Cluster({**os.environ, "KUBECONFIG": kubeconfig, "PATH": path})
    with (shared_folder / "startup-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared_folder / "cluster-ready").exists():
            try:
                triton_sandbox.up()
            except triton_sandbox.PrerequisiteError as error:
                if os.environ.get("CI"):
                    raise
                pytest.skip(f"NO CLUSTER TEST HAS RUN, since the sandbox cannot: {error}")
            (shared_folder / "cluster-ready").touch()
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
def cluster_lock(request, shared_folder):
    """A lock that is shared, or exclusive for a test marked `alone`. Tests get it in order, so that none starves."""
    alone = request.node.get_closest_marker("alone")
    with (shared_folder / "tests-lock").open("w") as lock:
        with (shared_folder / "queue-lock").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


@pytest.fixture
def gpus(cluster, shared_folder):
    """Every GPU of the cluster, for this test alone. Request it before `ns`, so that its pods are deleted first."""
    with (shared_folder / "gpus").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        nodes = cluster.get("nodes")["items"]
        count = sum(int(node["status"]["allocatable"].get("nvidia.com/gpu", 0)) for node in nodes)
        if not count or count % 3:
            pytest.skip(f"this cluster's {count} GPUs cannot be divided among three pods")
        yield count


@pytest.fixture
def ns(cluster, client, cluster_lock):
    """A namespace of this test's own, which enforces the restricted Pod Security level."""
    namespace = Namespace(cluster, f"test-{secrets.token_hex(4)}", client)
    yield namespace
    try:
        print(namespace.diagnostics())  # pytest shows it only if the test failed
    finally:
        namespace.close()
    namespace.assert_status_invariants()


@pytest.fixture
def pvc(ns):
    with closing(Pvc(ns)) as pvc:
        yield pvc


@pytest.fixture
def operator(cluster, cluster_lock):
    operator = Operator(cluster)
    yield operator
    print(operator.diagnostics())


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
def minio_proxy(minio, listener):
    """The pods' route to MinIO, which a test can block or break."""
    with FakeWire(minio.port, listener) as minio_proxy:
        yield minio_proxy


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker("cluster")
