"""Installs the operator with its own chart.

Helm is not asked to wait, because it would wait for its whole timeout on a pod that has already crashed.
"""

import json
from typing import Any

from triton_sandbox.commands import report, tail, wait_until
from triton_sandbox.errors import SandboxError
from triton_sandbox.images.catalog import OPERATOR_REPOSITORY, operator_image
from triton_sandbox.node.launch import import_image
from triton_sandbox.sandbox import Sandbox
from triton_sandbox.source import OperatorSource

OPERATOR_RELEASE = "triton-operator"
OPERATOR_NAMESPACE = "triton-operator"

IN_NAMESPACE = f"--namespace={OPERATOR_NAMESPACE}"
FATAL_WAITING_REASONS = {"CreateContainerConfigError", "CreateContainerError", "ErrImageNeverPull", "InvalidImageName"}

# The namespace enforces the Pod Security level that the chart is documented to satisfy.
NAMESPACE = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": OPERATOR_NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
}

Pod = dict[str, Any]


def build_image(sandbox: Sandbox, source: OperatorSource) -> str:
    """Build the operator's image, import it into the node, and return its tag, which is a digest of its content."""
    image = operator_image(source)
    tag = image.digest()[:12]
    import_image(sandbox, image.archive(f"{OPERATOR_REPOSITORY}:{tag}"))
    return tag


def install(sandbox: Sandbox, source: OperatorSource) -> None:
    tag = build_image(sandbox, source)
    name = f"{OPERATOR_REPOSITORY}:{tag}"
    report(f"installing {name}")
    sandbox.kubectl("apply", "--filename=-", stdin=json.dumps(NAMESPACE))
    values = f"--set-string=image.repository={OPERATOR_REPOSITORY},image.tag={tag},image.pullPolicy=Never"
    # The chart wins over whatever was applied or edited by hand since the last time.
    force = ("--reset-values", "--set=crds.adopt=true", "--take-ownership", "--force-conflicts")
    upgrade = ("upgrade", "--install", OPERATOR_RELEASE, str(source.chart), IN_NAMESPACE, "--history-max=3")
    sandbox.helm(*upgrade, values, "--set=replicas=1", *force)
    _await_pods(sandbox, name)


def has_failed(pod: Pod) -> bool:
    """Whether a pod that is not ready has already crashed, or cannot start at all."""
    return any(
        status["restartCount"] > 0
        or "terminated" in status["state"]
        or status["state"].get("waiting", {}).get("reason") in FATAL_WAITING_REASONS
        for status in pod["status"].get("containerStatuses", [])
        if not status["ready"]
    )


def _is_ready(pod: Pod) -> bool:
    return any(each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", []))


def _await_pods(sandbox: Sandbox, image: str) -> None:
    selector = f"--selector=app.kubernetes.io/instance={OPERATOR_RELEASE},app.kubernetes.io/name=triton-operator"
    current: list[Pod] = []

    def is_rolled_out() -> bool:
        pods = json.loads(sandbox.kubectl("get", "pods", IN_NAMESPACE, selector, "--output=json"))["items"]
        current[:] = [
            pod
            for pod in pods
            if pod["spec"]["containers"][0]["image"] == image and "deletionTimestamp" not in pod["metadata"]
        ]
        if any(map(has_failed, current)):
            raise SandboxError("Its pod crashed or could not start.")
        # Until the old pods are gone, one of them may still lead, and a test would run against the old code.
        return len(current) == len(pods) > 0 and all(map(_is_ready, current))

    try:
        wait_until(is_rolled_out, "its pod", timeout=90)
    except SandboxError as error:
        raise SandboxError(f"The operator did not become ready. {error}\n{_diagnostics(sandbox, current)}") from None


def _diagnostics(sandbox: Sandbox, pods: list[Pod]) -> str:
    names = [pod["metadata"]["name"] for pod in pods]
    about = [f"--for=pod/{names[0]}"] if names else []
    sections = {"Warnings": ["events", "--types=Warning", *about]}
    sections |= {f"Log of {name}": ["logs", name] for name in names}
    parts = []
    for title, args in sections.items():
        try:
            output = sandbox.kubectl(*args, IN_NAMESPACE)
        except SandboxError as error:
            output = str(error)
        if output.strip():
            parts.append(f"{title}:\n{tail(output, 40)}")
    return "\n".join(parts)
