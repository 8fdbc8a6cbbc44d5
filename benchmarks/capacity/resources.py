"""The cost of many resources.

A few have a running pod. The others are stored as if they had been through some revisions, and then scaled to 0.
"""

import statistics
import time
from dataclasses import dataclass
from random import Random

from benchmarks.capacity.measuring import in_parallel
from tests.cluster.harness import eventually, is_true
from tests.cluster.models import manifest, model
from triton_operator.api import names
from triton_operator.api.resource import InferenceModel
from triton_operator.kube.kinds import CONTROLLER_REVISION, DEPLOYMENT, INFERENCE_MODEL
from triton_operator.revisions.resolve import resolve
from triton_operator.revisions.review import review
from triton_operator.workloads import objects
from triton_operator.workloads.defaults import PodDefaults

RUNNING = 10
HISTORY = 5
EDITS = 200


@dataclass(frozen=True)
class Cost:
    """What the operator used for one number of resources."""

    first_start: float  # CPU seconds
    restart: float
    writes_after_restart: float
    idle: float  # of a core
    writes_when_idle: float
    peak: float  # MB, of the first process or of the last
    edits: list[float]


def _create(api, namespace, number):
    body = manifest({"m": model(number)}, int(number < RUNNING), f"web-{number}")
    resource = InferenceModel.model_validate(api.send("POST", INFERENCE_MODEL.path(namespace), body))
    if number >= RUNNING:
        revision = resolve(resource, review(resource.spec, {}), {}, PodDefaults("agent"))
        for rank, each_id in enumerate([*(f"earlier{n}" for n in range(1, HISTORY)), revision.id], 1):
            data = revision.replace(id=each_id).dump()
            stored = objects.controller_revision(resource, data, rank, {names.OUTCOME: "Succeeded"})
            api.send("POST", CONTROLLER_REVISION.path(namespace), stored)
        path = INFERENCE_MODEL.path(namespace, resource.metadata.name)
        api.send("PATCH", f"{path}/status", {"status": {"currentRevision": revision.id}})


def _edit_times(api, namespace, count):
    """From sending an edit of the spec, until a watch shows the Deployment changed."""
    random, times = Random(0), []
    with api.watch(DEPLOYMENT.path(namespace)) as deployments:
        for surge in range(2, EDITS + 2):
            name, began = f"web-{random.randrange(count)}", time.monotonic()
            api.send("PATCH", INFERENCE_MODEL.path(namespace, name), {"spec": {"rollout": {"maxSurge": surge}}})
            next(d for d in deployments if d["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == surge)
            times.append(time.monotonic() - began)
            time.sleep(0.2)
    return statistics.quantiles(times, n=100)


def measure(api, operator, namespace, count):
    with operator.stopped():
        in_parallel(lambda number: _create(api, namespace, number), range(count))

    def are_ready():
        return all(is_true(body, "Ready") for body in api.send("GET", INFERENCE_MODEL.path(namespace))["items"])

    eventually(are_ready, "all to be ready", every=10)
    first = operator.wait_until_idle()
    restart, writes_after_restart = operator.restarts()
    idle, writes_when_idle, _ = operator.idle()
    edits = _edit_times(api, namespace, count)
    peak = max(first.peak, operator.read().peak)
    return Cost(first.cpu, restart, writes_after_restart, idle, writes_when_idle, peak, edits)
