"""The command lines of etcd and the Kubernetes control plane."""

from triton_sandbox.node import network
from triton_sandbox.node.state import StateFolder

ETCD_URL = "http://127.0.0.1:2379"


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
    pki = state.pki
    return [
        "kube-apiserver",
        f"--etcd-servers={ETCD_URL}",
        f"--advertise-address={network.NODE_ADDRESS}",
        f"--secure-port={port}",
        f"--service-cluster-ip-range={network.SERVICE_RANGE}",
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
    ]


def controller_manager(state: StateFolder) -> list[str]:
    return [
        *_without_leader_election(state, "kube-controller-manager"),
        "--use-service-account-credentials",
        f"--service-account-private-key-file={state.pki / 'service-accounts.key'}",
        f"--root-ca-file={state.pki / 'ca.crt'}",
        "--kube-api-qps=200",  # at the default of 20, a thousand Deployments take many minutes
        "--kube-api-burst=400",
        # With leader election it would exit in an outage of the API server, and restart. Without, its cache is stale
        # for a minute afterwards: it would miss the kubelet's heartbeats, and take every pod out of its Service.
        "--node-monitor-grace-period=24h",
        "--flex-volume-plugin-dir=/var/lib/flex-volumes",
    ]


def scheduler(state: StateFolder) -> list[str]:
    return _without_leader_election(state, "kube-scheduler")


def _without_leader_election(state: StateFolder, name: str) -> list[str]:
    return [name, f"--kubeconfig={state.kubeconfig_of(name)}", "--leader-elect=false", "--secure-port=0"]
