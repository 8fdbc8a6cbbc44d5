"""Builds the status. All conditions come from one summary, so they cannot contradict each other.

kstatus (Flux, `helm --wait`) takes the first of Reconciling and Stalled that is true, so at most one of them
is ever present, and Ready is true only without both.
"""

from collections.abc import Iterator

from pydantic import ConfigDict

from triton_operator.api import names
from triton_operator.api import status as api
from triton_operator.api.resource import Metadata
from triton_operator.api.status import Condition, Failure, ModelStatus, Status, StatusWithConditions
from triton_operator.protocol.agent_status import BACKEND_DIED, MODEL_STUCK
from triton_operator.rollout import pod_status
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.observed import Blocks, ObservedState
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.state import Event, Rollout
from triton_operator.rollout.summary import MAX_MESSAGE_LENGTH, Summary, summarize, truncate, updated_pods
from triton_operator.workloads.template import PORTS

MAX_COLUMN_WIDTH = 60
AGENT_OUTDATED = "AgentOutdated"
_WARNINGS = ("SourceChanged", MODEL_STUCK)  # conditions that come on top of the resource's state

ConditionRow = tuple[str, bool, str, str]  # type, status, reason and message


def build_status(desired: DesiredState, manifest: str) -> Status:
    rollout, observed = desired.rollout, desired.observed
    metadata, ready = observed.resource.metadata, [pod for pod in observed.pods if pod.ready]
    models = _served_models(ready)
    listed = " ".join(f"{name}:{','.join(map(str, model.versions))}" for name, model in models.items())
    return _with_service(rollout.status, observed).replace(
        observed_generation=metadata.generation,
        conditions=_conditions(rollout, summarize(desired, manifest), len(ready)),
        replicas=len(observed.pods),
        ready_replicas=len(ready),
        updated_replicas=len(updated_pods(desired)),
        selector=f"{names.NAME}={metadata.name}" + f",!{names.SHADOW}" * observed.resource.may_have_shadow_proxy,
        update_revision=rollout.update_revision,
        models=models,
        summary=api.PrinterColumns(models=truncate(listed, MAX_COLUMN_WIDTH), pods=f"{len(ready)}/{rollout.replicas}"),
    )


def _with_service(status: Status, observed: ObservedState) -> Status:
    """Until a Service of a new name works, the status goes on naming the one that does."""
    name, service = observed.resource.service_name, observed.service
    is_new = name != (status.service_name or observed.resource.metadata.name)
    if observed.write_error(Blocks.EVERYTHING):
        return status.replace(endpoints=None)
    if service.awaits_adoption or (is_new and (observed.read_only or observed.write_errors)):
        return status
    ports = PORTS if service.ports is None else service.ports
    hosts = {key: f"{name}.{observed.resource.metadata.namespace}.svc:{port}" for key, port in ports.items()}
    return status.replace(service_name=name, endpoints=api.Endpoints(**hosts))


def condition_events(old: StatusWithConditions, new: StatusWithConditions) -> Iterator[Event]:
    """An Event for each condition that has become true, and for a Python process that died outside a rollout."""
    for kind in ("Ready", "Paused", "Stalled", "Suspended", AGENT_OUTDATED, *_WARNINGS):
        if (condition := new.condition(kind)) and new.is_true(kind) and not old.is_true(kind):
            yield Event(kind, condition.message, warning=kind in ("Stalled", *_WARNINGS))
    was, now = old.condition("Ready"), new.condition("Ready")
    if now and now.reason == BACKEND_DIED and not new.is_true("Stalled") and (was and was.reason) != now.reason:
        yield Event(now.reason, now.message, warning=True)


class PartlyReadStatus(StatusWithConditions):
    """A status of any format. All but its conditions is written back as it was."""

    model_config = ConfigDict(extra="allow")


def unreadable_status(metadata: Metadata, old: PartlyReadStatus, failure: Failure, now: float) -> PartlyReadStatus:
    """The status of a resource that this operator cannot read at all."""
    rows = [("Ready", False, failure.reason, failure.message), ("Stalled", True, failure.reason, failure.message)]
    if available := old.condition("Available"):
        rows.append((available.type, old.is_true(available.type), available.reason, available.message))
    conditions = _as_conditions(rows, metadata, old, now)
    return old.model_copy(update={"observed_generation": metadata.generation, "conditions": conditions})


def _served_models(pods: list[Pod]) -> dict[str, ModelStatus]:
    seen: dict[str, list[tuple[int, int]]] = {}
    for pod in pods:
        for name, versions in pod.server.models.items() if pod.server else ():
            if not any(version.marker.endswith(names.ON_TRIAL) for version in versions.values()):
                seen.setdefault(name, []).extend((n, sum(version.instances)) for n, version in versions.items())
    return {
        name: ModelStatus(versions=sorted({n for n, _ in rows}), instances=min(count for _, count in rows))
        for name, rows in sorted(seen.items())
        if rows
    }


def _outdated_agent(rollout: Rollout) -> str | None:
    last_good, current = rollout.last_good, rollout.observed.pod_defaults.agent_image
    if last_good is None or last_good.template.agent_image == current:
        return None
    restart = f"`tritonctl rollout restart {rollout.observed.resource.metadata.name}`"
    return f"The pods run agent {last_good.template.agent_image}. To give them {current}, run {restart}."


def _conditions(rollout: Rollout, summary: Summary, ready: int) -> list[Condition]:
    observed, (state, reason, message) = rollout.observed, summary
    rows: list[ConditionRow] = [("Ready", state == "Ready", reason, message)]
    if state in ("Reconciling", "Paused"):
        rows.append(("Reconciling", True, reason, message))
    if state in ("Paused", "Stalled"):
        rows.append((state, True, reason, message))
    if observed.spec.suspend:
        rows.append(("Suspended", True, "Suspended", "The operator changes nothing while spec.suspend is true."))
    if drift := pod_status.drift_of(observed.pods):
        rows.append(("SourceChanged", True, "SourceChanged", drift))
    if stuck := pod_status.stuck_of(observed.pods, observed.spec.server.watchdog):
        rows.append((MODEL_STUCK, True, MODEL_STUCK, stuck))
    if outdated := _outdated_agent(rollout):
        rows.append((AGENT_OUTDATED, True, AGENT_OUTDATED, outdated))
    available = ("PodsReady", "At least one pod is ready.") if ready else ("NoPodReady", "No pod is ready.")
    rows.append(("Available", ready > 0, *available))
    return _as_conditions(rows, observed.resource.metadata, observed.resource.status, observed.now)


def _as_conditions(
    rows: list[ConditionRow], metadata: Metadata, old: StatusWithConditions, now: float
) -> list[Condition]:
    return [
        old.next_condition(kind, status, reason, truncate(message, MAX_MESSAGE_LENGTH), metadata.generation, now)
        for kind, status, reason, message in rows
    ]
