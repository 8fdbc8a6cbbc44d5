"""Prints diffs, for people or as JSON."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import typer

from triton_operator.api.base import seconds, shorten
from triton_operator.cli import output
from triton_operator.cli.diff.report import FieldChange, ModelChange, PlannedRollout, PlannedShadow, ResourceDiff
from triton_operator.documents.diagnostics import printable

MAX_VALUE_LENGTH = 200
MAX_FILES = 20

_COLOURS = {"+": "green", "-": "red", "~": "yellow"}
_SIGNS = {"added": "+", "removed": "-"}
_ACTIONS = {"create": "would be created", "update": "would change", "none": "no change", "absent": "not in the file"}
_EFFECTS = {"podTemplate": "  (pod template)", "live": "  (no new revision)"}
_MODEL_CHANGES = {
    "added": "added",
    "removed": "removed",
    "source": "another source",
    "reloaded": "reloaded",
    "versions": "other versions",
    "instances": "only its instances change",
    "callees": "unchanged",
}


def show(diffs: Sequence[ResourceDiff], *, as_json: bool) -> None:
    if as_json:
        output.print_json({"changed": any(each.changed for each in diffs), "items": [each.dump() for each in diffs]})
        return
    for number, diff in enumerate(diffs):
        where = f", in namespace {diff.namespace}" if diff.namespace else ""
        typer.secho("\n" * bool(number) + printable(f"{diff.name}{where}: {_ACTIONS[diff.action]}"), bold=True)
        for line in _lines(diff):
            typer.secho(printable(line), fg=_COLOURS.get(line.lstrip()[:1]))


def _lines(diff: ResourceDiff) -> Iterator[str]:
    plan = diff.rollout
    yield from _section("Spec:", [_field(each) + _EFFECTS.get(each.effect or "", "") for each in diff.changes])
    if plan:
        against = f", compared with the last good revision {plan.last_good_revision}" if plan.last_good_revision else ""
        models = [line for model in plan.models for line in _model(model)]
        yield from _section(f"Models{against}:", models or ["None changes."])
        yield from _section(_heading(plan), list(_stages(plan)))
    elif diff.action == "update" and not diff.refusal:
        yield from ["", "No rollout starts."]
    if diff.refusal:
        yield from _section(f"It would stall with {diff.refusal.reason}:", diff.refusal.message.split("\n"))
    yield from _section("Notes:", diff.notes)
    yield from _section("Only a pod can list a source:", diff.assumptions)


def _section(heading: str, lines: Sequence[str]) -> list[str]:
    return ["", heading, *(f"  {line}" for line in lines)] if lines else []


def _field(change: FieldChange, prefix: str = "") -> str:
    if change.old is None:
        return f"+ {prefix}{change.field}: {_value(change.new)}"
    if change.new is None:
        return f"- {prefix}{change.field}: {_value(change.old)}"
    return f"~ {prefix}{change.field}: {_value(change.old)} -> {_value(change.new)}"


def _value(value: Any) -> str:
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    return shorten(text, MAX_VALUE_LENGTH)


def _model(model: ModelChange) -> Iterator[str]:
    old, new = (",".join(map(str, each)) if each else "?" for each in (model.old_versions, model.new_versions))
    versions = {"added": new, "removed": old}.get(model.change, old if old == new else f"{old} -> {new}")
    what, callees = _MODEL_CHANGES[model.change], ", ".join(model.changed_callees)
    if callees and model.change == "callees":
        what = f"reloaded with its member {callees}" if model.is_ensemble else f"unchanged, but it calls {callees}"
    yield f"{_SIGNS.get(model.change, '~')} {model.name} (version {versions}): {what}"
    yield from (f"    {_SIGNS.get(each.change, '~')} file {each.path}" for each in model.files[:MAX_FILES])
    if len(model.files) > MAX_FILES:
        yield f"    and {len(model.files) - MAX_FILES} more files"
    yield from (f"    {_field(each, 'config ')}" for each in model.config)


def _heading(plan: PlannedRollout) -> str:
    how = "in place" if plan.method == "InPlace" else "on new pods"
    what = "Return to an earlier revision, as" if plan.returns_by else "Rollout of"
    return f"{what} revision {plan.revision}{' (under way)' * plan.is_under_way}: {how}, since {plan.why}."


def _stages(plan: PlannedRollout) -> Iterator[str]:
    if plan.trial is None:
        yield "No trial, since there is no check or warm-up to send."
    else:
        tried = (
            f"{each.name} ({_count(each.checks, 'check')}, {_count(each.warmups, 'warm-up')})" for each in plan.trial
        )
        yield f"Trial on one pod: {', '.join(tried) or 'it only loads the models'}."
    yield from _shadow(plan.shadow) if plan.shadow else ()
    for number, step in enumerate(plan.steps, 1):
        waits = f", hold for {step.hold}" * bool(seconds(step.hold)) + ", pause until promoted" * step.pause
        yield f"Step {number}: {step.pods} of {plan.replicas} pods{waits}."
    if plan.steps and max(step.pods for step in plan.steps) < plan.replicas:
        yield "Then the remaining pods."
    if plan.analysed_models:
        yield f"Each step analyses {', '.join(plan.analysed_models)}."
    pods = _count(range(plan.replicas), "pod")
    if plan.max_surge is not None:
        yield f"Replace {pods}, with maxSurge {plan.max_surge} and maxUnavailable {plan.max_unavailable}."
    elif plan.method == "NewPods":
        yield f"Start {pods}."


def _shadow(shadow: PlannedShadow) -> Iterator[str]:
    if shadow.models:
        yield f"Shadow trial of {', '.join(shadow.models)}, on copies of {shadow.requests} requests."
    for name, cause in shadow.unsupported.items():
        yield f"Pause until promoted: {name} cannot be shadowed, because {cause}."
    if shadow.excluded:
        yield f"No copies for {', '.join(shadow.excluded)}, because of rollout.shadow.exclude."
    elif not (shadow.models or shadow.unsupported):
        yield "No shadow trial, since there is no new model to compare with a serving one."


def _count(items: Sequence[object], noun: str) -> str:
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"
