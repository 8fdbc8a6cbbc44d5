import pytest

from triton_operator.controller.loader import cause_of
from triton_operator.controller.owned import covers


@pytest.mark.parametrize(
    ("live", "wanted", "covered"),
    [
        ({"a": 1, "default": 2}, {"a": 1}, True),
        ({}, {"paused": False, "emptyDir": {}, "env": []}, True),
        ({"paused": True}, {"paused": False}, False),
        ({"nvidia.com/gpu": "1"}, {"nvidia.com/gpu": 1}, True),
        ({"replicas": 1}, {"replicas": 0}, False),
        ({"ports": [{"port": 1, "protocol": "TCP"}, {"port": 2}]}, {"ports": [{"port": 1}]}, False),
        ({"ports": [{"port": 1, "protocol": "TCP"}]}, {"ports": [{"port": 1}]}, True),
        ({"ports": [{"port": 2}]}, {"ports": [{"port": 1}]}, False),
        ({"args": ["a", "b"]}, {"args": ["a"]}, False),
        ({"selector": {"a": "1", "b": "2"}}, {"selector": {"a": "1"}}, False),
    ],
)
def test_whether_a_child_must_be_written(live, wanted, covered):
    assert covers(live, wanted) == covered


LOG = """\
E1225 07:00:00.000001 1 manager.cc:1415] "Poll failed for model directory 'other': no"
E1225 07:00:00.000002 1 manager.cc:1415] "Poll failed for model directory 'm1': \\"x\\" is bad"
I1225 07:00:00.000003 1 server.cc:1] "m1 is mentioned"
"""


@pytest.mark.parametrize(
    ("error", "log", "cause"),
    [
        ("load failed for model 'm1': E: x\n\nAt:\n  <frozen importlib._b>(2): _call\n;\n", "", "E: x At:."),
        ("failed to load 'm1', failed to poll", LOG, "Poll failed for model directory 'm1': \"x\" is bad."),
        ("failed to load 'm1', failed to poll", "", "failed to poll."),
    ],
)
def test_causes(error, log, cause):
    assert cause_of("m1", error, log) == cause
