"""Turns two versions of a resource, and the forecast for the newer one, into a report."""

import difflib
from collections.abc import Iterator
from typing import Any

from triton_operator.api.base import Json, pod_count, seconds
from triton_operator.api.resource import InferenceModel, Spec
from triton_operator.api.server import LIVE_SETTINGS
from triton_operator.api.status import Phase
from triton_operator.cli.diff.forecast import Forecast
from triton_operator.cli.diff.models import model_changes
from triton_operator.cli.diff.redaction import redacted
from triton_operator.cli.diff.report import FieldChange, PlannedRollout, PlannedShadow, PlannedStep, TrialModel
from triton_operator.modelconfig import FieldPath
from triton_operator.revisions.changes import Change, changes
from triton_operator.revisions.layouts import keepable_versions
from triton_operator.revisions.revision import Revision
from triton_operator.rollout.desired import DesiredState
from triton_operator.rollout.state import Rollout
from triton_operator.rollout.steps import analysed_models

_TEXTS = ("inline", "configPbtxt")


def field_changes(old: InferenceModel, new: InferenceModel) -> list[FieldChange]:
    """A field that has its default value equals one that is left out. A whole model is one change."""
    before, after = (_with_defaults(each.spec) for each in (old, new))
    for one, other in ((before, after), (after, before)):
        one["models"] |= {name: "a model" for name in one["models"] if name not in other["models"]}
    found = [
        FieldChange(field=each.field, **_values(each), effect=_effect(each.path)) for each in changes(before, after)
    ]
    for field in ("labels", "annotations"):
        for each in changes(getattr(old.metadata, field), getattr(new.metadata, field), ("metadata", field)):
            found.append(FieldChange(field=each.field, **_values(each), effect="live"))
    return found


def _with_defaults(spec: Spec) -> Json:
    body, written = spec.model_dump(mode="json", by_alias=True, exclude_none=True), spec.dump()
    return body | {"models": written["models"], "server": _server(body["server"], written["server"])}


def _server(whole: Json, written: Json) -> Json:
    return {field: value for field, value in whole.items() if value not in ([], {})} | {
        "resources": written.get("resources", {}),
        "podTemplate": written.get("podTemplate", {}),
    }


def _values(change: Change) -> dict[str, Any]:
    """A text may be long and may have secrets, so only its size is given."""
    if change.path[0] == "models" and change.path[-1] in _TEXTS and isinstance(change.old or change.new or "", str):
        old, new = ((text or "").splitlines() for text in (change.old, change.new))
        signs = [line[:1] for line in difflib.unified_diff(old, new, n=0)][2:]
        edits = f" (+{signs.count('+')} -{signs.count('-')})" if old and new else ""
        return {
            "old": None if change.old is None else _lines(old),
            "new": None if change.new is None else _lines(new) + edits,
        }
    if change.path[0] == "models" and change.path[2:3] == ("checks",) and len(change.path) == 4:
        return {"old": change.old and "a check", "new": change.new and "a check"}
    return {"old": redacted(change.old, change.path), "new": redacted(change.new, change.path)}


def _lines(lines: list[str]) -> str:
    return f"{len(lines)} line{'s' * (len(lines) != 1)}"


def _effect(path: FieldPath) -> Any:
    if path[0] == "models":
        return "live" if path[2:3] == ("checks",) else "models"
    is_template = path == ("rollout", "drain") or (path[0] == "server" and path[1] not in LIVE_SETTINGS)
    return "podTemplate" if is_template else "live"


def planned_rollout(result: Forecast, replicas: int) -> PlannedRollout | None:
    rollout, candidate = result.rollout, result.rollout.candidate
    if candidate is None or not rollout.advancing:
        return None
    desired, policy = DesiredState(rollout.with_attempt(phase=Phase.TRYING)), rollout.spec.rollout
    trial = desired.trial and [
        TrialModel(
            name=each.name,
            checks=[check.name for check in each.checks],
            warmups=[sample.name for sample in each.config.model_warmup],
        )
        for each in desired.trial.targets
    ]
    pods = replicas and rollout.replicas
    steps = [
        PlannedStep(pods=min(max(1, pod_count(step.pods, pods)), pods), hold=step.hold, pause=step.pause)
        for step in desired.steps
    ]
    replaces_pods = rollout.last_good is not None and not rollout.in_place
    return PlannedRollout(
        revision=candidate.id,
        last_good_revision=rollout.last_good.id if rollout.last_good else None,
        is_under_way=result.keeps_attempt,
        method="InPlace" if rollout.in_place else "NewPods",
        why=candidate.why,
        returns_by=rollout.goes_back_by,
        models=model_changes(rollout.last_good, candidate, result.assumed.unknown_versions if result.assumed else ()),
        trial=trial,
        shadow=_planned_shadow(desired),
        steps=steps,
        analysed_models=analysed_models(rollout),
        replicas=pods,
        max_surge=policy.max_surge if replaces_pods else None,
        max_unavailable=policy.max_unavailable if replaces_pods else None,
    )


def _planned_shadow(desired: DesiredState) -> PlannedShadow | None:
    policy, plan = desired.rollout.spec.rollout.shadow, desired.shadow
    if policy is None:
        return None
    is_serving = any(pod.ready for pod in desired.observed.pods_of(desired.rollout.last_good))
    unsupported = {name: plan.not_copied[name] for name in plan.unsupported if is_serving}
    return PlannedShadow(requests=policy.requests, models=plan.changed, unsupported=unsupported, excluded=plan.excluded)


def rollout_notes(result: Forecast, spec: Spec) -> Iterator[str]:
    """`spec` is as it would be applied, whereas the forecast's is resumed and has replicas."""
    rollout, before, name = result.rollout, result.before, result.rollout.observed.resource.metadata.name
    if spec.suspend:
        yield "The resource is suspended, so none of this happens until spec.suspend is false."
    if before and before.failure and result.keeps_attempt:
        cause = f"The rollout of revision {before.revision} has failed with {before.failure.reason}"
        yield f"{cause}, and stays so. To repeat it, run `tritonctl rollout retry {name}`."
    elif before and before.failure and rollout.attempt is None:
        yield "The spec matches the last good revision again, so the resource stops being stalled."
    elif before and before.failure and rollout.attempt and rollout.attempt.revision == before.revision:
        yield f"Revision {before.revision} has failed with {before.failure.reason}, and is tried again."
    elif before and not before.failure and not result.keeps_attempt:
        what = "starts over" if before.revision == rollout.update_revision else "stops"
        yield f"The rollout of revision {before.revision} {what}, so its pods go back to the last good revision."
    if Rollout.resume(rollout.observed).is_refresh_requested:
        yield "A refresh is asked for, which rolls out whatever has changed in the sources."
    if rollout.advancing and rollout.candidate:
        yield from _candidate_notes(rollout, rollout.candidate, spec)


def _candidate_notes(rollout: Rollout, candidate: Revision, spec: Spec) -> Iterator[str]:
    if spec.replicas == 0:
        yield "The rollout waits until replicas is above 0."
    elif rollout.status.sleep and rollout.status.sleep.for_change:
        yield "The resource is asleep. It wakes on one pod for this rollout, and then sleeps again."
    if 0 < rollout.goes_back_by <= spec.rollout.rollback_window and rollout.in_place:
        yield "This return is within rollout.rollbackWindow, so it skips holds and pauses."
    if spec.rollout.steps and rollout.last_good and not rollout.in_place:
        yield "New pods replace the old ones without rollout.steps and without analysis."
    if rollout.last_good and seconds(spec.rollout.keep_old_version):
        for model, versions in keepable_versions(rollout.last_good, candidate).items():
            yield f"{model} keeps version {', '.join(versions)} loaded for {spec.rollout.keep_old_version}."


def kept_fields(written: Spec, applied: Spec) -> Iterator[str]:
    fields = [each.field for each in changes(written.dump(), applied.dump())]
    if fields:
        more = f" and {len(fields) - 5} more" if len(fields) > 5 else ""
        yield f"Applying keeps what others have set, and the file leaves out: {', '.join(fields[:5])}{more}."
