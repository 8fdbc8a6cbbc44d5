"""What is chosen when a cluster starts, and cannot change while it runs."""

from dataclasses import dataclass

from triton_sandbox.errors import SandboxError
from triton_sandbox.node.network import MAX_NODES, Network, Node

KUBERNETES_RELEASES = {"1.30": "1.30.3", "1.34": "1.34.3"}
DEFAULT_KUBERNETES = "1.34"


@dataclass(frozen=True)
class Shape:
    """A cluster's number of nodes, its IP family and its version of Kubernetes."""

    nodes: int = 1
    ipv6: bool = False
    kubernetes: str = DEFAULT_KUBERNETES

    def __post_init__(self) -> None:
        if not 1 <= self.nodes <= MAX_NODES:
            raise SandboxError(f"The sandbox cannot have {self.nodes} nodes. Ask for 1 to {MAX_NODES}.")
        if self.kubernetes not in KUBERNETES_RELEASES:
            known = " or ".join(KUBERNETES_RELEASES)
            raise SandboxError(f"The sandbox has no Kubernetes {self.kubernetes}. Ask for {known}.")

    def __str__(self) -> str:
        nodes = "1 node" if self.nodes == 1 else f"{self.nodes} nodes"
        return f"{nodes}, {'IPv6' if self.ipv6 else 'IPv4'} and Kubernetes {self.kubernetes}"

    @property
    def network(self) -> Network:
        return Network.of(ipv6=self.ipv6)

    @property
    def all_nodes(self) -> list[Node]:
        return [Node(number, self.network) for number in range(self.nodes)]

    @property
    def first_node(self) -> Node:
        """The node that also runs the control plane."""
        return self.all_nodes[0]

    def node(self, name: str) -> Node:
        nodes = {node.name: node for node in self.all_nodes}
        if name not in nodes:
            raise SandboxError(f"The sandbox has no node {name}. Its nodes are: {', '.join(nodes)}.")
        return nodes[name]
