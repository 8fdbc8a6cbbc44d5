"""tritonctl as other users run it: with few rights, or from a shell that completes its arguments."""

import json
from pathlib import Path

from tests.cluster.harness import TRITONCTL, eventually


def viewer(ns, folder):
    """The path of a kubeconfig that has only the `view` role in the namespace."""
    ns.kubectl("create", "serviceaccount", "viewer")
    ns.kubectl("create", "rolebinding", "viewer", "--clusterrole=view", f"--serviceaccount={ns.name}:viewer")
    config = json.loads(ns.kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
    config["users"][0]["user"] = {"token": ns.kubectl("create", "token", "viewer").strip()}
    (path := folder / "viewer").write_text(json.dumps(config))
    command = ["kubectl", "get", "im", "-n", ns.name, "--kubeconfig", path]
    eventually(lambda: ns.cluster.run(*command, check=False).returncode == 0, "the role to be bound")
    return path


def completions(ns, command, *words):
    """What the shell offers for the last word."""
    program = Path(TRITONCTL).with_name("kubectl_complete-triton")
    return ns.cluster.run(program, command, "-n", ns.name, *words).stdout.split()[:-1]
