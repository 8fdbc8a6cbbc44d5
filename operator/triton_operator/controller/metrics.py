"""The operator's own Prometheus metrics. Each series exists from the start, so that its first rise shows in a rate."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import get_args

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import true_conditions
from triton_operator.api.sleep import SleepPhase, SleepState
from triton_operator.autoscaling.decision import Reason
from triton_operator.kube.cache import Cache, owner_of
from triton_operator.kube.kinds import INFERENCE_MODEL, POD
from triton_operator.protocol.agent_status import BACKEND_DIED, MODEL_STUCK, UNRESPONSIVE
from triton_operator.rollout.pod_status import has_ended
from triton_operator.rollout.state import Event
from triton_operator.rollout.status import AGENT_OUTDATED

_LONG = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)

LEADER = Gauge("triton_operator_leader", "Whether this process holds the Lease.")
QUEUE_LENGTH = Gauge("triton_operator_queue_length", "Resources that wait for a reconcile.")
RECONCILES = Histogram("triton_operator_reconcile_seconds", "How long one reconcile takes.")
ERRORS = Counter("triton_operator_reconcile_errors", "Reconciles that ended in an error, and are retried.")
EVENTS = Counter("triton_operator_events", "Events, such as RolloutSucceeded and LoadFailed.", ["reason"])
ROLLOUTS = Histogram(
    "triton_operator_rollout_seconds", "The time from a change until its rollout ends.", ["outcome"], buckets=_LONG
)
LOADS = Histogram(
    "triton_operator_load_seconds", "The time that one model takes to load on one pod.", ["outcome"], buckets=_LONG
)
WAKES = Histogram("triton_operator_wake_seconds", "The time from the start of a wake to a ready pod.", buckets=_LONG)
SCALINGS = Counter("triton_operator_scalings", "The autoscaler's decisions.", ["reason"])
RESTARTS = Counter("triton_operator_server_restarts", "Restarts of Triton by a pod's watchdog.", ["reason"])

_OUTCOMES = {"RolloutSucceeded": "succeeded", "Superseded": "superseded"}
_CONDITIONS = ("Ready", "Available", "Reconciling", "Paused", "Stalled", "Suspended", MODEL_STUCK, AGENT_OUTDATED)
_FAULTS = (BACKEND_DIED, UNRESPONSIVE, MODEL_STUCK)

for _metric, _values in (
    (ROLLOUTS, ("succeeded", "failed", "superseded")),
    (LOADS, ("succeeded", "failed")),
    (SCALINGS, get_args(Reason)),
    (RESTARTS, _FAULTS),
):
    for _value in _values:
        _metric.labels(_value)


def count(event: Event) -> None:
    EVENTS.labels(event.reason).inc()
    if event.rollout_seconds is not None:
        ROLLOUTS.labels(_OUTCOMES.get(event.reason, "failed")).observe(event.rollout_seconds)
    if event.wake_seconds is not None:
        WAKES.observe(event.wake_seconds)
    if event.restart_reason in _FAULTS:
        RESTARTS.labels(event.restart_reason).inc()
    if event.reason in get_args(Reason):
        SCALINGS.labels(event.reason).inc()


@contextmanager
def timing_a_load() -> Iterator[None]:
    began, outcome = time.monotonic(), "failed"
    try:
        yield
        outcome = "succeeded"
    finally:
        LOADS.labels(outcome).observe(time.monotonic() - began)


class _Resources(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[Metric]:
        def family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            # Prometheus takes `namespace` for that of the operator's own pod.
            return GaugeMetricFamily(
                f"triton_operator_{name}", meaning, labels=["resource_namespace", "resource", *labels]
            )

        conditions = family("resource_condition", "Whether a condition of an InferenceModel is true.", "condition")
        pods = family("resource_ready_pods", "An InferenceModel's ready pods.")
        instances = family("resource_instances", "A model's instances on each pod.", "model")
        limited = family("resource_scaling_limited", "Whether a queue is too long, and nothing can be added.")
        revisions = family("resource_pod_revision", "What a pod serves.", "resource_pod", "revision", "canary")
        asleep = family("resource_asleep", "Whether scaleToZero has removed an InferenceModel's pods.")
        wakes, saved = (
            CounterMetricFamily(f"triton_operator_resource_{name}", meaning, labels=["resource_namespace", "resource"])
            for name, meaning in (("wakes", "How often it has woken."), ("saved_gpu_seconds", "What sleep has saved."))
        )
        for body in self._cache.all(INFERENCE_MODEL):
            about, status = [body["metadata"]["namespace"], body["metadata"]["name"]], body.get("status", {})
            true = true_conditions(body)
            for kind in _CONDITIONS:
                conditions.add_metric([*about, kind], kind in true)
            for model, served in status.get("models", {}).items():
                instances.add_metric([*about, model], served.get("instances", 0))
            pods.add_metric(about, status.get("readyReplicas", 0))
            limited.add_metric(about, bool(status.get("autoscaling", {}).get("limited")))
            with suppress(ValidationError):  # A newer operator may have written it.
                sleep = SleepState.model_validate(status["sleep"]) if "sleep" in status else None
                asleep.add_metric(about, sleep is not None and sleep.phase is SleepPhase.ASLEEP)
                wakes.add_metric(about, sleep.wakes if sleep else 0)
                saved.add_metric(about, sleep.gpu_seconds_saved(time.time()) if sleep else 0)
            tried = status.get("rollout", {}).get("attempt", {}).get("revision")
            for pod in self._cache.owned_by(POD, owner_of(INFERENCE_MODEL, body)):
                if (revision := pod["metadata"]["labels"].get(names.REVISION)) and not has_ended(pod, time.time()):
                    is_canary = revision == tried != status.get("currentRevision")
                    revisions.add_metric([*about, pod["metadata"]["name"], revision, str(is_canary).lower()], 1)
        yield from (conditions, pods, instances, limited, revisions, asleep, wakes, saved)


@contextmanager
def of_resources(cache: Cache) -> Iterator[None]:
    """Only the leader reports them, so that each has one series."""
    REGISTRY.register(collector := _Resources(cache))
    try:
        yield
    finally:
        REGISTRY.unregister(collector)
