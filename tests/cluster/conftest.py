"""Fixtures for tests on a real cluster: the sandbox, or the one that TRITON_TEST_KUBECONFIG names."""

import fcntl
import os
import secrets
import shutil
import subprocess
from contextlib import closing
from dataclasses import asdict, replace

import pytest

import triton_sandbox
from tests.cluster.harness import Cluster, Namespace, running_shape
from tests.cluster.models import CLIENT_IMAGE
from tests.cluster.operator import Operator
from tests.cluster.pvc import Pvc
from tests.stores.fakes import FakeWire
from triton_sandbox.faults import Faults
from triton_sandbox.shape import DEFAULT_KUBERNETES, Shape
from triton_sandbox.traffic import ClientPod, client_pod

USUAL_SHAPE = Shape(kubernetes=os.environ.get("TRITON_TEST_KUBERNETES", DEFAULT_KUBERNETES))


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """A folder that all workers of this run share."""
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


@pytest.fixture(scope="session")
def cluster(request, shared_folder):
    """A sandbox of the shape that the test is marked with. It replaces one of another shape, so only one ever runs."""
    shape = getattr(request, "param", USUAL_SHAPE)
    if kubeconfig := os.environ.get("TRITON_TEST_KUBECONFIG"):
        if shape != USUAL_SHAPE:
            pytest.skip(f"this needs a sandbox with {shape}")
        path = os.pathsep.join([str(triton_sandbox.clients()), os.environ["PATH"]])
        return Cluster({**os.environ, "KUBECONFIG": kubeconfig, "PATH": path})
    ready = shared_folder / "cluster-ready"
    with (shared_folder / "startup-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ready.exists() or ready.read_text() != str(shape):
            ready.write_text("")  # so that a sandbox that comes up only halfway is stopped too
            try:
                if running_shape() not in (None, shape):
                    triton_sandbox.down()
                triton_sandbox.up(**asdict(shape))
            except triton_sandbox.PrerequisiteError as error:
                ready.unlink()
                if os.environ.get("CI"):
                    raise
                pytest.skip(f"NO CLUSTER TEST HAS RUN, since the sandbox cannot: {error}")
            ready.write_text(str(shape))
    return Cluster(triton_sandbox.current().env)


@pytest.fixture(scope="session")
def client(cluster):
    namespace, pod = f"test-clients-{secrets.token_hex(3)}", client_pod("client", CLIENT_IMAGE)
    if not os.environ.get("TRITON_TEST_KUBECONFIG"):
        pod["spec"]["nodeName"] = triton_sandbox.current().nodes[0]  # no test drains or loses this one
    cluster.create_namespace(namespace)
    cluster.apply(pod, "-n", namespace)
    cluster.kubectl("wait", "pod/client", "-n", namespace, "--for=condition=Ready", "--timeout=300s")
    yield ClientPod(namespace, "client", cluster.env)
    cluster.kubectl("delete", "namespace", namespace, "--wait=false")


@pytest.fixture(autouse=True)
def _cluster_lock(request, shared_folder):
    """A lock that is shared, or exclusive for a test marked `alone`. Tests get it in order, so that none starves."""
    if "cluster" not in request.fixturenames:
        yield
        return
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
def ns(cluster, client):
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
def operator(cluster):
    operator = Operator(cluster)
    yield operator
    print(operator.diagnostics())


@pytest.fixture
def sandbox(cluster):
    if os.environ.get("TRITON_TEST_KUBECONFIG"):
        pytest.skip("this needs the node itself, or a server that only the sandbox's pods can reach")
    return triton_sandbox.current()


@pytest.fixture
def shell(sandbox, ns, tmp_path):
    """Runs commands of the docs as a reader would, in the test's namespace, and returns all that they print."""
    env = sandbox.env | {"KUBECONFIG": str(shutil.copy(sandbox.kubeconfig, tmp_path))}

    def run(commands, cwd=tmp_path):
        script = ["sh", "-ec", f"exec 2>&1\n{commands}"]
        done = subprocess.run(script, cwd=cwd, env=env, stdout=subprocess.PIPE, text=True, timeout=400)
        assert done.returncode == 0, f"$ {commands}\n{done.stdout}"
        return done.stdout

    run(f"kubectl config set-context --current --namespace {ns.name}")
    return run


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


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("shape"):
        name = "-".join(f"{key}={value}" for key, value in marker.kwargs.items())
        shape = replace(USUAL_SHAPE, **marker.kwargs)
        metafunc.parametrize("cluster", [shape], ids=[name], indirect=True, scope="session")


def pytest_runtest_setup(item):
    if item.get_closest_marker("shape") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("this replaces the sandbox that the workers share, so run it with -n0")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker("cluster")
