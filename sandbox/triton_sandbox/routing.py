"""Wait until the cluster carries a connection to a new pod, by the name of a new Service.

Kubernetes' own programs back off while the API server is down, and see it again up to a minute after it is ready.
Until then a new Service has no name or drops every packet, and an old one still points at pods that have gone.
"""

import json
import secrets
import subprocess
import sys

from triton_sandbox.commands import wait_until
from triton_sandbox.images.catalog import TRITON_IMAGE
from triton_sandbox.sandbox import Sandbox

NAMESPACE = "kube-system"
PORT = 8000
LISTEN = f"import socket, time; listener = socket.create_server(('', {PORT})); time.sleep(600)"
CONNECT = f"import socket, sys; socket.create_connection((sys.argv[1], {PORT}), 1)"


def await_routing(sandbox: Sandbox) -> None:
    name = f"routing-{secrets.token_hex(4)}"
    metadata = {"name": name, "namespace": NAMESPACE, "labels": {"app": name}}
    container = {"name": "listener", "image": TRITON_IMAGE, "command": ["python3", "-c", LISTEN]}
    specs = {
        "Service": {"selector": metadata["labels"], "ports": [{"port": PORT}]},
        "Pod": {"containers": [container], "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": False},
    }
    items = [{"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec} for kind, spec in specs.items()]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    connect = sandbox.command([sys.executable, "-I", "-c", CONNECT, f"{name}.{NAMESPACE}.svc"])

    def connects() -> bool:
        return subprocess.run(connect.argv, env=connect.env, capture_output=True).returncode == 0

    sandbox.kubectl("create", "--filename=-", stdin=manifest)
    try:
        wait_until(connects, "a new Service to reach its pod", timeout=300)
    finally:
        sandbox.kubectl("delete", "--filename=-", "--wait=false", stdin=manifest)
