"""The status. All conditions are built here, from one reading of how things stand.

kstatus (Flux, `helm --wait`) takes the first of Reconciling and Stalled that is true, so at most one of them
is ever present, and Ready is true only without both.
"""

from dataclasses import dataclass
from typing import Literal

from triton_operator.api import names
from triton_operator.api.base import seconds, timestamp
from triton_operator.api.resource import Metadata
from triton_operator.api.status import (
    Attempt,
    Condition,
    Endpoints,
    Failure,
    ModelStatus,
    Phase,
    PrinterColumns,
    Status,
)
from triton_operator.revisions.limits import spec_findings
from triton_operator.rollout import faults, fetching, steps
from triton_operator.rollout.goals import Goals
from triton_operator.rollout.pod_status import OUT_OF_REACH
from triton_operator.rollout.pods import Pod
from triton_operator.rollout.world import World
from triton_operator.workloads.template import PORTS

LONGEST_MESSAGE = 4000
LONGEST_COLUMN = 60


@dataclass(frozen=True)
class Standing:
    kind: Literal["Ready", "Reconciling", "Paused", "Stalled", "Suspended"]
    reason: str
    message: str


def report(goals: Goals, manifest: str) -> Status:
    world = goals.world
    metadata, ready = world.resource.metadata, [pod for pod in world.pods if pod.ready]
    models = _models(ready)
    listed = " ".join(f"{name}:{','.join(map(str, model.versions))}" for name, model in models.items())
    hosts = {name: f"{metadata.name}.{metadata.namespace}.svc:{port}" for name, port in PORTS.items()}
    return world.resource.status.replace(
        observed_generation=metadata.generation,
        conditions=_conditions(world, _standing(goals, manifest), len(ready)),
        replicas=len(world.pods),
        ready_replicas=len(ready),
        updated_replicas=len(_updated(goals)),
        selector=f"{names.NAME}={metadata.name}",
        update_revision=world.wanted,
        models=models,
        endpoints=None if world.obstacle else Endpoints(**hosts),
        summary=PrinterColumns(models=_cut(listed, LONGEST_COLUMN), pods=f"{len(ready)}/{world.replicas}"),
    )


def unreadable(metadata: Metadata, old: Status, failure: Failure, now: float) -> Status:
    """For a resource that this operator cannot read at all."""
    rows = [("Ready", False, failure.reason, failure.message), ("Stalled", True, failure.reason, failure.message)]
    if available := old.condition("Available"):
        rows.append((available.type, old.is_true(available.type), available.reason, available.message))
    return old.replace(observed_generation=metadata.generation, conditions=_stamped(rows, metadata, old, now))


def _standing(goals: Goals, manifest: str) -> Standing:
    world, attempt = goals.world, goals.world.attempt
    if stop := world.obstacle or world.defect or (None if attempt else _dormant(world)):
        return Standing("Stalled", stop.reason, stop.message)
    if attempt and attempt.phase is Phase.FAILED and attempt.failure and attempt.revision == world.wanted:
        return Standing("Stalled", attempt.failure.reason, _stalled(world, attempt.failure))
    if world.spec.replicas == 0 and not world.pods:
        return Standing("Ready", "ScaledToZero", "There are no pods, as asked.")
    standing = _in_rollout(goals, attempt) if attempt else _at_rest(goals, manifest)
    if world.spec.suspend and standing.kind != "Ready":
        return Standing("Suspended", "Suspended", "The pods do not serve the spec, and spec.suspend is true.")
    return standing


def _dormant(world: World) -> Failure | None:
    """A fault in what is no part of the revision, which would otherwise wait for the next change."""
    findings = spec_findings(world.spec)
    return Failure(reason="InvalidSpec", message=findings[0].message) if findings else None


def _stalled(world: World, failure: Failure) -> str:
    after = f"Last good is revision {world.good.id}." if world.good else "There is no earlier revision."
    retry = f"Mend the spec, or run `tritonctl rollout retry {world.resource.metadata.name}`."
    if failure.reason in OUT_OF_REACH:
        retry = f"It is tried again after {world.spec.rollout.progress_deadline}. {retry}"
    return f"{_cut(failure.message, LONGEST_MESSAGE - 200)}\n{after} {retry}"


def _in_rollout(goals: Goals, attempt: Attempt) -> Standing:
    world = goals.world
    if not world.advancing:
        why = attempt.failure.message if attempt.failure else "the spec has changed"
        return Standing("Reconciling", "RollingBack", f"Going back from revision {attempt.revision}: {why}")
    if not (goals.step and faults.is_holding(goals, attempt)):
        if cause := faults.hindrance(goals):
            return Standing("Reconciling", cause.reason, f"Revision {attempt.revision} waits: {cause.message}")
        if progress := fetching.progress_of(world.pods):
            return Standing("Reconciling", "Fetching", f"Revision {attempt.revision}: {progress}")
    if world.candidate is None:
        return Standing("Reconciling", "Resolving", f"Revision {attempt.revision}: listing its sources.")

    how = f"Revision {attempt.revision} {world.how}"
    if attempt.phase is Phase.TRYING:
        return Standing("Reconciling", "Trying", f"{how}: trying it before it takes traffic.")
    where = f"{how}: {len(_updated(goals))} of {world.replicas} pods updated"
    if goals.step:
        where += f", step {attempt.step + 1} of {len(goals.steps)}"
        if attempt.holding_since is not None:
            wait = steps.verdict(goals, attempt, goals.step, attempt.holding_since)
            if isinstance(wait, steps.Wait):
                return Standing("Paused" if wait.for_user else "Reconciling", wait.reason, f"{where}; {wait.message}.")
    return Standing("Reconciling", "RollingOut", f"{where}.")


def _at_rest(goals: Goals, manifest: str) -> Standing:
    """Ready also means that a restart would come up on this revision, and that no other can still answer."""
    world = goals.world
    serving = [pod for pod in _updated(goals) if pod.ready]
    count = f"{len(serving)} of {world.replicas} pods serve revision {world.wanted}."
    if not _are_enough(world, serving):
        if cause := faults.hindrance(goals):
            return Standing("Reconciling", cause.reason, f"{count[:-1]}; {cause.message}")
        if progress := fetching.progress_of(world.pods):
            return Standing("Reconciling", "Fetching", f"{count[:-1]}; {progress}")
        return Standing("Reconciling", "WaitingForPods", count)
    if any(pod.page and pod.page.manifest != manifest for pod in serving) and not _is_only_scaling(world):
        return Standing("Reconciling", "WaitingForPods", f"{count} It is being made the one that they start on.")
    drained = world.now - seconds(world.spec.rollout.drain)
    old = [pod for pod in world.all_pods if pod.template != serving[0].template and pod.ready]
    if any((pod.leaving_since or 0) > drained for pod in old):
        return Standing("Reconciling", "Draining", f"{count} Old pods are draining.")
    if drift := fetching.drift_of(serving):
        return Standing("Ready", "SourceChanged", f"{count} {drift}")
    return Standing("Ready", "Serving", count)


def _are_enough(world: World, serving: list[Pod]) -> bool:
    """The spec is served while the autoscaler's own pods come and go."""
    if world.scaling is None:
        return len(serving) == len(world.pods) == world.spec.replicas
    alike = len(world.pods_of(world.good)) == len(world.pods)
    # A new pod turns ready a moment before the operator's connection to it does.
    heard = [pod for pod in world.pods if pod.ready and (pod.served or not _is_only_scaling(world))]
    return alike and len(serving) == len(heard) >= world.spec.replicas


def _is_only_scaling(world: World) -> bool:
    status = world.resource.status
    was_ready = status.is_true("Ready") and status.observed_generation == world.resource.metadata.generation
    return world.scaling is not None and was_ready


def _updated(goals: Goals) -> list[Pod]:
    world = goals.world
    revision, stage = (world.candidate, goals.candidate) if goals.candidate else (world.good, goals.good)
    if revision is None or stage is None or revision.id != world.wanted:
        return []
    serves = Pod.serves_but_for_counts if world.scaling and world.at_rest else Pod.serves
    return [pod for pod in world.pods_of(revision) if serves(pod, stage.layout)]


def _models(pods: list[Pod]) -> dict[str, ModelStatus]:
    seen: dict[str, list[tuple[int, int]]] = {}
    for pod in pods:
        for name, versions in pod.served.models.items() if pod.served else ():
            if not any(version.marker.endswith(names.ON_TRIAL) for version in versions.values()):
                seen.setdefault(name, []).extend((n, sum(version.instances)) for n, version in versions.items())
    return {
        name: ModelStatus(versions=sorted({n for n, _ in rows}), instances=min(count for _, count in rows))
        for name, rows in sorted(seen.items())
        if rows
    }


Row = tuple[str, bool, str, str]


def _conditions(world: World, standing: Standing, ready: int) -> list[Condition]:
    said = (standing.reason, standing.message)
    rows: list[Row] = [("Ready", standing.kind == "Ready", *said)]
    if standing.kind in ("Reconciling", "Paused"):
        rows.append(("Reconciling", True, *said))
    if standing.kind in ("Paused", "Stalled"):
        rows.append((standing.kind, True, *said))
    if world.spec.suspend:
        rows.append(("Suspended", True, "Suspended", "spec.suspend is true, so nothing is changed."))
    if drift := fetching.drift_of(world.pods):
        rows.append(("SourceChanged", True, "SourceChanged", drift))
    available = ("PodsReady", "Clients are being served.") if ready else ("NoPodReady", "No pod takes traffic.")
    rows.append(("Available", ready > 0, *available))
    return _stamped(rows, world.resource.metadata, world.resource.status, world.now)


def _stamped(rows: list[Row], metadata: Metadata, old: Status, now: float) -> list[Condition]:
    def since(kind: str, holds: bool) -> str:
        before = old.condition(kind)
        return before.last_transition_time if before and old.is_true(kind) == holds else timestamp(now, "seconds")

    return [
        Condition(
            type=kind,
            status="True" if holds else "False",
            reason=reason,
            message=_cut(message, LONGEST_MESSAGE),
            last_transition_time=since(kind, holds),
            observed_generation=metadata.generation,
        )
        for kind, holds, reason, message in rows
    ]


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
