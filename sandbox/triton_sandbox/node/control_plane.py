"""The command lines of etcd and the Kubernetes control plane."""

from triton_sandbox.node.state import StateFolder

ETCD_URL = "http://127.0.0.1:2379"

# For a cluster of several nodes. Kubernetes' defaults are 50 s to notice a lost node, and 300 s more to evict its pods.
NODE_GRACE_SECONDS = 20
TOLERATION_SECONDS = 10


def etcd(state: StateFolder) -> list[str]:
    return [
        "etcd",
        f"--data-dir={state.folder / 'etcd'}",
        f"--listen-client-urls={ETCD_URL}",
        f"--advertise-client-urls={ETCD_URL}",
        "--logger=zap",
        "--unsafe-no-fsync",  # the data never outlives the process
        "--experimental-watch-progress-notify-interval=5s",
    ]


def api_server(state: StateFolder, port: int) -> list[str]:
    pki, shape = state.pki, state.shape
    tolerations = [
        f"--default-{taint}-toleration-seconds={TOLERATION_SECONDS}" for taint in ("not-ready", "unreachable")
    ]
    return [
        "kube-apiserver",
        f"--etcd-servers={ETCD_URL}",
        f"--advertise-address={shape.first_node.address}",
        f"--bind-address={shape.network.any_address}",
        f"--secure-port={port}",
        f"--service-cluster-ip-range={shape.network.services}",
        f"--tls-cert-file={pki / 'serving.crt'}",
        f"--tls-private-key-file={pki / 'serving.key'}",
        f"--client-ca-file={pki / 'ca.crt'}",
        f"--token-auth-file={pki / 'tokens.csv'}",
        "--authorization-mode=Node,RBAC",
        # The second is off in most clusters, but an operator's RBAC has to be right for those that have it.
        "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={pki / 'service-accounts.key'}",
        f"--service-account-signing-key-file={pki / 'service-accounts.key'}",
        f"--kubelet-client-certificate={pki / 'kubelet-client.crt'}",
        f"--kubelet-client-key={pki / 'kubelet-client.key'}",
        "--kubelet-preferred-address-types=InternalIP",
        *(tolerations if shape.nodes > 1 else []),
    ]


def controller_manager(state: StateFolder) -> list[str]:
    # An only node cannot be lost, so a late heartbeat on a busy machine must not take every pod out of its Service.
    grace = f"{NODE_GRACE_SECONDS}s" if state.shape.nodes > 1 else "24h"
    return [
        *_without_leader_election(state, "kube-controller-manager"),
        "--use-service-account-credentials",
        f"--service-account-private-key-file={state.pki / 'service-accounts.key'}",
        f"--root-ca-file={state.pki / 'ca.crt'}",
        "--kube-api-qps=200",  # at the default of 20, a thousand Deployments take many minutes
        "--kube-api-burst=400",
        "--node-monitor-period=2s",
        f"--node-monitor-grace-period={grace}",
        "--flex-volume-plugin-dir=/var/lib/flex-volumes",
    ]


def scheduler(state: StateFolder) -> list[str]:
    return _without_leader_election(state, "kube-scheduler")


def _without_leader_election(state: StateFolder, name: str) -> list[str]:
    return [name, f"--kubeconfig={state.kubeconfig_of(name)}", "--leader-elect=false", "--secure-port=0"]
