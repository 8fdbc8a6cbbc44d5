"""When a resource was last in use, judged by its servers' counters and their open connections.

Only the leader's memory has this. A new leader counts from its own start, which can only delay a sleep.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from triton_operator.rollout.pods import Pod


@dataclass(frozen=True)
class Activity:
    """The last observation of a resource's pods, and what has been concluded from the earlier ones."""

    at: float | None = None  # of the latest sign of use
    by_clients_at: float = 0.0  # the same, without what the controller's own checks may have caused
    requests: Mapping[tuple[str, str, int], int] = field(default_factory=dict)  # by pod, model and version
    connections: Mapping[tuple[str, str], float] = field(default_factory=dict)  # when each was first seen
    calls: object = None  # the controller's own; None while one runs

    def updated(self, pods: Sequence[Pod], now: float, drain: float) -> "Activity":
        """Triton retires a connection well within the drain, so one that outlasts it has an open call."""
        requests = {
            (pod.name, model, number): version.successes + version.failures
            for pod in pods
            for model, versions in (pod.server.models.items() if pod.server else ())
            for number, version in versions.items()
        }
        reports = {pod.name: pod.connections for pod in pods if pod.connections}
        seen = ((pod, each) for pod, report in reports.items() for each in report.open)
        connections = {key: self.connections.get(key, now) for key in seen}
        is_calling = any(pod.calls.loading or pod.calls.checking for pod in pods)
        calls = None if is_calling else [(pod.calls.last_load, pod.calls.last_check) for pod in pods]
        is_used = any(count not in (0, self.requests.get(key)) for key, count in requests.items())
        is_used = is_used or any(now - since >= drain for since in connections.values())
        streamed_at = [now - each.streamed_ago for each in reports.values() if each.streamed_ago is not None]
        return Activity(
            at=now if is_used or self.at is None else max([self.at, *streamed_at]),
            by_clients_at=now if is_used and calls is not None and calls == self.calls else self.by_clients_at,
            requests=requests,
            connections=connections,
            calls=calls,
        )
