"""The node's addresses. They exist only in its network namespace, so they cannot clash with the host's."""

from pathlib import Path

from triton_sandbox.commands import run

NODE_NAME = "sandbox"
NODE_ADDRESS = "10.244.0.1"
POD_RANGE = "10.244.0.0/24"
SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"
DOMAIN = "cluster.local"
BRIDGE = "cni0"


def set_up(api_port: int) -> None:
    """Give the namespace a bridge for pods and a route for Services. There is no default route."""
    run("ip", "link", "set", "lo", "up")
    # By default a bridge changes its MAC address as pods come and go, which makes their ARP caches stale.
    run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", f"{NODE_ADDRESS}/24", "dev", BRIDGE)
    run("ip", "link", "set", BRIDGE, "up")
    run("ip", "route", "add", SERVICE_RANGE, "dev", BRIDGE)

    settings = Path("/proc/sys/net")
    (settings / "ipv4/ip_forward").write_text("1")
    (settings / "ipv4/ip_local_reserved_ports").write_text(str(api_port))
    # kube-proxy masquerades everything, so hosts with and without br_netfilter can behave alike.
    if (bridge_filter := settings / "bridge/bridge-nf-call-iptables").exists():
        bridge_filter.write_text("0")


def resolv_conf() -> str:
    """The resolv.conf for commands on the cluster's network. It is the same as that of a pod in `default`."""
    return f"nameserver {NODE_ADDRESS}\nsearch default.svc.{DOMAIN} svc.{DOMAIN} {DOMAIN}\noptions ndots:5\n"
