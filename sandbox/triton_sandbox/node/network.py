"""The cluster's addresses. They exist only in its network namespaces, so they cannot clash with the host's.

Each node has a bridge for its pods, and the node's own address is their gateway. The nodes reach each other through a
second bridge, which is in the first node's namespace.
"""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path

from triton_sandbox.commands import run, wait_until

MAX_NODES = 4
DOMAIN = "cluster.local"
POD_BRIDGE = "cni0"
UPLINK = "eth0"  # The bridge between the nodes on the first node, and one end of a veth pair on the others.
SYSCTLS = Path("/proc/sys/net")

Range = IPv4Network | IPv6Network


@dataclass(frozen=True)
class Network:
    """The address ranges of one IP family."""

    pods: Range
    services: Range

    @classmethod
    def of(cls, *, ipv6: bool) -> "Network":
        if ipv6:
            return cls(ip_network("fd00:10:244::/56"), ip_network("fd00:10:96::/112"))
        return cls(ip_network("10.244.0.0/16"), ip_network("10.96.0.0/16"))

    @property
    def is_ipv6(self) -> bool:
        return self.pods.version == 6

    @property
    def any_address(self) -> str:
        return "::" if self.is_ipv6 else "0.0.0.0"

    @property
    def api_service_address(self) -> str:
        return str(self.services[1])

    @property
    def uplinks(self) -> Range:
        """It lies in the pods' range, so that a pod's routes cover connections that another node has masqueraded."""
        return self.subnet(255)

    def subnet(self, number: int) -> Range:
        """One of the 256 equal parts of the pods' range."""
        first = self.pods[number * self.pods.num_addresses // 256]
        return ip_network(f"{first}/{self.pods.prefixlen + 8}")


@dataclass(frozen=True)
class Node:
    """One node's name and addresses. Node 0 also runs the control plane."""

    number: int
    network: Network

    @property
    def is_first(self) -> bool:
        return self.number == 0

    @property
    def name(self) -> str:
        return "sandbox" if self.is_first else f"sandbox-{self.number + 1}"

    @property
    def pod_range(self) -> Range:
        return self.network.subnet(self.number)

    @property
    def address(self) -> str:
        return str(self.pod_range[1])

    @property
    def uplink_address(self) -> str:
        return str(self.network.uplinks[self.number + 1])

    @property
    def uplink_mac(self) -> str:
        return f"02:00:00:00:01:{self.number:02x}"


# The first node of an IPv4 cluster.
NODE_NAME = Node(0, Network.of(ipv6=False)).name
NODE_ADDRESS = Node(0, Network.of(ipv6=False)).address


def url_host(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def set_up(node: Node, nodes: Sequence[Node]) -> None:
    """Give the namespace a bridge for pods, and routes for Services and the other nodes. There is no default route."""
    _write_sysctls(node.network)
    _ip("link set lo up")
    # By default a bridge changes its MAC address as pods come and go, which makes their ARP caches stale.
    _ip(f"link add {POD_BRIDGE} address 02:00:00:00:00:01 type bridge")
    _add_address(POD_BRIDGE, node.address, node.pod_range)
    _ip(f"route add {node.network.services} dev {POD_BRIDGE}")
    if others := [each for each in nodes if each != node]:
        _join(node, others)


def reserve_port(port: int) -> None:
    """Keep outgoing connections, of both families, from taking this port."""
    (SYSCTLS / "ipv4/ip_local_reserved_ports").write_text(str(port))


def connect_command(node: Node, pid: int) -> list[str]:
    """The command, for the first node's network, that gives an uplink to the node whose first process has this pid."""
    peer = f"peer name {UPLINK} address {node.uplink_mac} netns {pid}"
    return f"ip link add {node.name} up master {UPLINK} type veth {peer}".split()


def disconnect_command(node: Node) -> list[str]:
    return ["ip", "link", "delete", node.name]


def resolv_conf(first: Node) -> str:
    """The resolv.conf for commands on the cluster's network. It is the same as that of a pod in `default`."""
    return f"nameserver {first.address}\nsearch default.svc.{DOMAIN} svc.{DOMAIN} {DOMAIN}\noptions ndots:5\n"


def _join(node: Node, others: Sequence[Node]) -> None:
    if node.is_first:
        _ip(f"link add {UPLINK} address {node.uplink_mac} type bridge")
    else:
        wait_until(lambda: UPLINK in dict(socket.if_nameindex()).values(), "the link to the first node", timeout=60)
    _add_address(UPLINK, node.uplink_address, node.network.uplinks)
    for other in others:
        # With a fixed neighbour entry, packets to a lost node vanish. A failed lookup would answer "no route to host".
        _ip(f"neighbour add {other.uplink_address} lladdr {other.uplink_mac} dev {UPLINK} nud permanent")
        _ip(f"route add {other.pod_range} via {other.uplink_address}")


def _write_sysctls(network: Network) -> None:
    if network.is_ipv6:
        (SYSCTLS / "ipv6/conf/all/forwarding").write_text("1")
        (SYSCTLS / "ipv6/conf/default/accept_dad").write_text("0")  # an address is then usable at once
    else:
        (SYSCTLS / "ipv4/ip_forward").write_text("1")
    # kube-proxy masquerades everything, so hosts with and without br_netfilter can behave alike.
    for bridge_filter in SYSCTLS.glob("bridge/bridge-nf-call-ip*tables"):
        bridge_filter.write_text("0")


def _add_address(interface: str, address: str, subnet: Range) -> None:
    _ip(f"address add {address}/{subnet.prefixlen} dev {interface}{' nodad' if subnet.version == 6 else ''}")
    _ip(f"link set {interface} up")


def _ip(arguments: str) -> None:
    run("ip", *arguments.split())
