"""`triton-sandbox demo`: change a model under live traffic, and print what that took.

It does only what a user would, with kubectl, and fails if a request fails or a pod restarts.
"""

import json
import os
import shlex
import sysconfig
import textwrap
import time
from dataclasses import dataclass
from typing import Any

from triton_sandbox import lifecycle
from triton_sandbox.errors import SandboxError
from triton_sandbox.images.catalog import TRITON_IMAGE
from triton_sandbox.sandbox import Sandbox
from triton_sandbox.source import OperatorSource
from triton_sandbox.traffic import ClientPod, Traffic, client_pod

TIMEOUT = "--timeout=180s"
WHERE_TO_LOOK = "See `kubectl describe im demo`."

NEXT_STEPS = """
The cluster is still up. Things to try:

  PATH={scripts}:$PATH && eval "$(triton-sandbox env)"
  kubectl get im
  kubectl describe im demo
  tritonctl rollout history demo
  tritonctl rollout undo demo && tritonctl wait demo
  kubectl apply -f {canary}

To stop it and delete everything in it:

  triton-sandbox down"""


@dataclass(frozen=True)
class Change:
    """One edit of the demo's model, the condition that it ends in, and the model's output for an input of 1."""

    title: str
    fields: dict[str, Any]
    condition: str
    answer: float


CHANGES = (
    Change("Version 1 to 2", {"version": 2}, "Ready", 3),
    Change("Instances 1 to 3", {"config": {"instance_group": [{"kind": "KIND_CPU", "count": 3}]}}, "Ready", 3),
    Change("Version 3, which is broken", {"version": 3}, "Stalled", 3),
    Change("Version 2 again, to fix the spec", {"version": 2}, "Ready", 3),
)


def run() -> None:
    examples = OperatorSource.find().examples
    sandbox = lifecycle.up()
    sandbox.kubectl("delete", "im/demo", "pod/demo-client", "--ignore-not-found", "--cascade=foreground")
    sandbox.kubectl("apply", "--filename=-", stdin=json.dumps(client_pod("demo-client", TRITON_IMAGE)))

    print("\nServing examples/demo.yaml on 3 pods", flush=True)
    began = time.monotonic()
    sandbox.kubectl("apply", f"--filename={examples / 'demo.yaml'}")
    sandbox.kubectl("wait", "im/demo", "pod/demo-client", "--for=condition=Ready", TIMEOUT)
    print(f"  Ready after {time.monotonic() - began:.1f} s")

    before = _restart_counts(sandbox)
    with Traffic(ClientPod("default", "demo-client", sandbox.env), "demo", "scaler") as traffic:
        print(f"  Traffic is on, over HTTP and gRPC. An input of 1 gives {_join(traffic.answers())}")
        for change in CHANGES:
            _apply(sandbox, traffic, change)
    sandbox.kubectl("delete", "pod/demo-client", "--wait=false")

    disturbed = len(before - _restart_counts(sandbox))
    print(f"\n{len(traffic.replies)} requests, {len(traffic.failures)} failed.", end=" ")
    print(f"{disturbed} of {len(before)} pods were replaced or restarted.")
    if traffic.failures or disturbed:
        raise SandboxError(f"No request should fail and no pod should restart. {traffic.failures[:1]} {WHERE_TO_LOOK}")
    scripts, canary = sysconfig.get_path("scripts"), os.path.relpath(examples / "canary.yaml")
    print(NEXT_STEPS.format(scripts=shlex.quote(scripts), canary=shlex.quote(canary)))


def _apply(sandbox: Sandbox, traffic: Traffic, change: Change) -> None:
    print(f"\n{change.title}", flush=True)
    first, began = len(traffic.replies), time.monotonic()
    patch = json.dumps({"spec": {"models": {"scaler": change.fields}}})
    sandbox.kubectl("patch", "im/demo", "--type=merge", f"--patch={patch}")
    sandbox.kubectl("wait", "im/demo", f"--for=condition={change.condition}", TIMEOUT)
    took, replies = time.monotonic() - began, traffic.replies[first:]

    status = json.loads(sandbox.kubectl("get", "im/demo", "--output=json"))["status"]
    served, answers = status["models"]["scaler"], traffic.answers()
    failed = sum(bool(reply.error) for reply in replies)
    print(f"  {change.condition} after {took:.1f} s; {failed} of {len(replies)} requests failed meanwhile")
    if change.condition == "Stalled":
        message = next(each["message"] for each in status["conditions"] if each["type"] == "Stalled")
        print(textwrap.fill(message, 100, initial_indent="  | ", subsequent_indent="  | "))
    print(f"  Triton reports version {_join(served['versions'])}, instances {served['instances']}.", end=" ")
    print(f"An input of 1 gives {_join(answers)}")
    if answers != {change.answer}:
        raise SandboxError(f"An input of 1 should give {change.answer:g}. {WHERE_TO_LOOK}")


def _join(numbers: Any) -> str:
    return ", ".join("an error" if number is None else f"{number:g}" for number in numbers)


def _restart_counts(sandbox: Sandbox) -> set[str]:
    """One line for each pod, with its UID and its restart counts."""
    each = '{.metadata.uid} {.status..restartCount}{"\\n"}'
    output = f"--output=jsonpath={{range .items[*]}}{each}{{end}}"
    return set(sandbox.kubectl("get", "pods", "--selector=triton-operator.dev/name=demo", output).splitlines())
