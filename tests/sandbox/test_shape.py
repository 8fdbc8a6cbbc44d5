"""A cluster's shape, and the addresses that follow from it."""

from ipaddress import ip_address
from itertools import combinations
from pathlib import Path

import pytest

from triton_sandbox import Sandbox, SandboxError, Shape
from triton_sandbox.faults import Faults
from triton_sandbox.node.network import MAX_NODES
from triton_sandbox.node.state import StateFolder
from triton_sandbox.triton import old_environment


@pytest.mark.parametrize("ipv6", [False, True])
def test_no_two_ranges_overlap_and_one_route_covers_every_pod_and_node(ipv6: bool) -> None:
    shape = Shape(nodes=MAX_NODES, ipv6=ipv6)
    network, nodes = shape.network, shape.all_nodes
    ranges = [network.services, network.uplinks, *(node.pod_range for node in nodes)]
    assert {each.version for each in ranges} == {6 if ipv6 else 4}
    assert not any(one.overlaps(other) for one, other in combinations(ranges, 2))
    addresses = {ip_address(each) for node in nodes for each in (node.address, node.uplink_address)}
    assert len(addresses) == 2 * MAX_NODES
    assert all(each in network.pods for each in addresses)


@pytest.mark.parametrize(
    ("asked", "fix"), [({"nodes": 0}, "1 to 4"), ({"nodes": 5}, "1 to 4"), ({"kubernetes": "1.29"}, "1.30 or 1.34")]
)
def test_an_impossible_shape_names_those_that_are_possible(asked: dict[str, object], fix: str) -> None:
    with pytest.raises(SandboxError, match=fix):
        Shape(**asked)


def test_an_unknown_triton_names_those_that_are_known() -> None:
    with pytest.raises(SandboxError, match=r"2\.42 or 2\.49"):
        old_environment("2.30")


@pytest.mark.parametrize(("node", "cause"), [("sandbox", "runs the control plane"), ("other", "sandbox, sandbox-2")])
def test_only_a_node_without_the_control_plane_can_be_lost(tmp_path: Path, node: str, cause: str) -> None:
    state = StateFolder(tmp_path / "state")
    state.create(Shape(nodes=2))
    with pytest.raises(SandboxError, match=cause), Faults(Sandbox(state)).node_lost(node):
        pass
