"""The operator's own Prometheus metrics."""

from prometheus_client import Counter, Gauge, Histogram

LEADER = Gauge("triton_operator_leader", "Whether this process holds the Lease.")
WAITING = Gauge("triton_operator_queue_length", "Resources that wait for a pass.")
PASSES = Histogram("triton_operator_reconcile_seconds", "How long a pass over a resource takes.")
ERRORS = Counter("triton_operator_reconcile_errors", "Passes that ended in an error, and are repeated.")
EVENTS = Counter("triton_operator_events", "Events, such as RolloutSucceeded and LoadFailed.", ["reason"])
