"""The programs that run pods. Each function writes a configuration and returns the command that reads it."""

import json
from pathlib import Path

from triton_sandbox.commands import run
from triton_sandbox.images.catalog import PAUSE_IMAGE, host_mounts
from triton_sandbox.node import network
from triton_sandbox.node.control_plane import NODE_GRACE_SECONDS
from triton_sandbox.node.network import Node
from triton_sandbox.node.state import StateFolder

CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
CONTAINERD = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # it would make /opt/containerd on the host

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause_image}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {cni_plugins}
conf_dir = {cni_config}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = {base_spec}
"""

COREFILE = """\
.:53 {{
    errors
    kubernetes {domain} {{
        kubeconfig "{kubeconfig}" triton-sandbox
    }}
}}
"""


def containerd(state: StateFolder, node: Node, cni_plugins: Path) -> list[str]:
    folder = state.of(node).config
    paths = {
        "cni_plugins": cni_plugins,
        "cni_config": _write_json(folder / "cni/pods.conflist", _pod_network(node)).parent,
        "base_spec": _write_json(folder / "base-spec.json", _base_spec()),
    }
    quoted = {name: json.dumps(str(path), ensure_ascii=False) for name, path in paths.items()}
    config = folder / "containerd.toml"
    config.write_text(CONTAINERD.format(pause_image=PAUSE_IMAGE, **quoted))
    return ["containerd", f"--config={config}"]


def kubelet(state: StateFolder, node: Node) -> list[str]:
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "authentication": {"x509": {"clientCAFile": str(state.pki / "ca.crt")}},
        "tlsCertFile": str(state.pki / "serving.crt"),
        "tlsPrivateKeyFile": str(state.pki / "serving.key"),
        "address": node.network.any_address,
        "clusterDNS": [state.shape.first_node.address],
        "clusterDomain": network.DOMAIN,
        "resolvConf": "",
        "maxPods": 200,
        # No cgroups, no sysctls, no firewall chains, and no files outside the state folder.
        "featureGates": {"KubeletInUserNamespace": True},
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "protectKernelDefaults": True,
        "makeIPTablesUtilChains": False,
        "volumePluginDir": "/var/lib/flex-volumes",
        # An imported image cannot be pulled again, so a full disk must not evict one.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "50Mi"},
    }
    if state.shape.nodes > 1:
        config["nodeLeaseDurationSeconds"] = NODE_GRACE_SECONDS // 2  # it is renewed four times in this time
    return [
        "kubelet",
        f"--config={_write_json(state.of(node).config / 'kubelet.json', config)}",
        f"--kubeconfig={state.kubeconfig_of(f'kubelet-{node.name}')}",
        f"--node-ip={node.address}",
    ]


def kube_proxy(state: StateFolder, node: Node) -> list[str]:
    config = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(state.kubeconfig_of(f"kube-proxy-{node.name}"))},
        "bindAddress": node.address,
        "clusterCIDR": str(node.network.pods),
        "mode": "nftables",
        "nftables": {"masqueradeAll": True},
        # Zero means "leave it as it is": these would need privileges on the host.
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }
    if state.shape.kubernetes == "1.30":
        config["featureGates"] = {"NFTablesProxyMode": True}  # on by default from 1.31
    return ["kube-proxy", f"--config={_write_json(state.of(node).config / 'kube-proxy.json', config)}"]


def coredns(state: StateFolder) -> list[str]:
    corefile = state.config / "Corefile"
    corefile.write_text(COREFILE.format(domain=network.DOMAIN, kubeconfig=state.kubeconfig_of("coredns")))
    return ["coredns", f"-conf={corefile}"]


def _pod_network(node: Node) -> object:
    addresses = {
        "type": "host-local",
        "ranges": [[{"subnet": str(node.pod_range)}]],
        "routes": [{"dst": str(node.network.services)}, {"dst": str(node.network.pods)}],
    }
    bridge = {"type": "bridge", "bridge": network.POD_BRIDGE, "isGateway": True, "hairpinMode": True}
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [{**bridge, "ipam": addresses}]}


def _base_spec() -> object:
    """containerd's default for every container, plus the folders that the sandbox's images link into."""
    spec = json.loads(run("ctr", "oci", "spec"))
    spec["process"].pop("rlimits", None)  # a user namespace may not raise them
    options = ["rbind", "ro", "nosuid", "nodev"]
    spec["mounts"] += [
        {"type": "bind", "source": str(source), "destination": destination, "options": options}
        for destination, source in host_mounts().items()
    ]
    return spec


def _write_json(path: Path, content: object) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=2))
    return path
