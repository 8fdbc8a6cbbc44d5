import pytest

from triton_operator.workloads import target_ports


def pod(*args, env=None, **ports):
    declared = [{"name": name, "containerPort": number} for name, number in ports.items()]
    variables = [{"name": name, "value": value} for name, value in (env or {}).items()]
    return [{"spec": {"containers": [{"args": list(args), "env": variables, "ports": declared}]}}]


@pytest.mark.parametrize(
    ("port", "target", "pods", "serves"),
    [
        (80, 8000, pod(), "http"),
        (8000, 8001, pod(), "grpc"),
        (80, "rest", pod(rest=8000), "http"),
        (80, "http", pod(http=8001), "grpc"),
        (80, 9000, pod("--http-port=9000"), "http"),
        (80, "rpc", pod("--grpc-port", "9001", rpc=9001), "grpc"),
        (80, 9002, pod("-c", "exec tritonserver \\\n --metrics-port '9002'"), "metrics"),
        (80, 9000, pod("--http-port=$(PORT)", env={"PORT": "9000"}), "http"),
        (80, 9000, pod("-c", 'tritonserver --http-port="${PORT}"', env={"PORT": "9000"}), "http"),
        # The old pods are gone.
        (80, 8002, [], "metrics"),
        (80, "grpc", [], "grpc"),
        (8001, "rpc", [], "grpc"),
        (80, "rest", [], None),
        # A sidecar, which may be what checks the clients, must not be bypassed.
        (80, "http", pod(http=4180), None),
        (8000, 8000, pod("--http-port=9000"), None),
        (8000, 8000, pod("--http-port=$(UNKNOWN)"), None),
        (8010, 8010, pod(), None),
    ],
)
def test_what_a_port_serves(port, target, pods, serves):
    assert target_ports.served_by({"port": port, "targetPort": target}, pods) == serves


@pytest.mark.parametrize(("target", "is_declared"), [("proxy", True), (4180, True), ("http", False), (8000, False)])
def test_a_port_of_a_sidecar_in_the_pod_template(target, is_declared):
    assert target_ports.is_declared(target, pod(proxy=4180, http=8000)[0]) == is_declared


@pytest.mark.parametrize("template", [{}, {"spec": 1}, {"spec": {"containers": [{"ports": "x"}]}}])
def test_a_malformed_pod_template_declares_nothing(template):
    assert not target_ports.is_declared(4180, template)
