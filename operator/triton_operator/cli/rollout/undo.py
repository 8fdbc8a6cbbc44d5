"""Chooses the revision to go back to, and writes the spec that leads there.

The operator never writes a spec, so an undo is an ordinary edit by the user, and is rolled out like any other.
"""

import copy
import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import typer

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.rollout import RolloutSpec
from triton_operator.api.server import LIVE_SETTINGS
from triton_operator.cli import output
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.cli.output import CommandError
from triton_operator.cli.rollout.history import HistoryEntry, find_revision, read_history
from triton_operator.documents import yaml_writer
from triton_operator.documents.diagnostics import printable
from triton_operator.kube.kinds import INFERENCE_MODEL
from triton_operator.revisions.revision import Revision
from triton_operator.workloads.merge import merge

# A warning for each tool, with the labels, annotations and field managers that reveal it. Helm comes last,
# because Flux and Argo CD may run it.
_GITOPS_TOOLS = {
    "Argo CD manages it, and its next sync restores the spec from Git": (
        "argocd.argoproj.io/tracking-id",
        "argocd.argoproj.io/instance",
        "argocd-controller",
    ),
    "Flux manages it, and will restore the spec from Git": (
        "kustomize.toolkit.fluxcd.io/name",
        "helm.toolkit.fluxcd.io/name",
    ),
    "Helm manages it, and its next upgrade restores the chart's spec or stops at a conflict": (
        "meta.helm.sh/release-name",
    ),
}


@dataclass(frozen=True)
class UndoPlan:
    """The revision to go back to, the spec that leads there, and what to warn the user of."""

    target: HistoryEntry
    spec: Json
    warnings: list[str]


async def restore_revision(
    connection: Connection, resource: Snapshot, to_revision: str | None, dry_run: bool, show_diff: bool
) -> tuple[Json, str]:
    plan = plan_undo(resource, await read_history(connection, resource), to_revision)
    body = await connection.client.replace(INFERENCE_MODEL, resource.body | {"spec": plan.spec}, dry_run=dry_run)
    for warning in plan.warnings:
        output.warning(warning)
    if body["spec"] == resource.spec:
        return body, f"{resource.name} already has the spec of {plan.target}."
    if not dry_run:
        return body, f"{resource.name}: going back to {plan.target}."
    if show_diff:
        _print_diff(resource.spec, body["spec"])
    return body, f"{resource.name} would go back to {plan.target}. Nothing was written."


def plan_undo(resource: Snapshot, history: Sequence[HistoryEntry], to_revision: str | None) -> UndoPlan:
    target = _default_target(resource, history) if to_revision is None else _named(resource, history, to_revision)
    present = find_revision(history, resource.status.update_revision) if resource.is_observed else None
    if present and present is not target and _differ_only_in_files(present.revision, target.revision):
        raise CommandError(
            f"no spec leads back to {target}, because its files have been overwritten in their source. "
            f"Put its files back, and run `tritonctl rollout refresh {resource.name}`."
        )
    # The last good revision is never resolved again, so it needs no pins, and they would make a new revision of it.
    # Only a refresh has to be taken back by pins, since it has the same spec.
    wanted = resource.status.rollout.wanted
    is_refreshed = wanted is not None and wanted.spec_id == target.revision.spec_id
    is_last_good = target.revision.id == resource.status.current_revision and not is_refreshed
    pins = {} if is_last_good else _versions_to_pin(target.revision)
    old_spec = target.revision.spec if is_last_good else _with_pinned_commits(target.revision)
    if not is_last_good and (last_good := find_revision(history, resource.status.current_revision)):
        old_spec = _with_restart_of(last_good.revision, old_spec)
    return UndoPlan(target, _restored_spec(resource.spec, old_spec, pins), list(_warnings(resource, target, pins)))


def _differ_only_in_files(one: Revision, other: Revision) -> bool:
    """Whether they have the same spec even with their versions and commits pinned, as after some refreshes."""
    pinned = [(each.spec_id, _versions_to_pin(each), _with_pinned_commits(each)["models"]) for each in (one, other)]
    return pinned[0] == pinned[1]


def _default_target(resource: Snapshot, history: Sequence[HistoryEntry]) -> HistoryEntry:
    status = resource.status
    if not resource.is_observed:
        raise CommandError(
            f"the operator has not seen generation {resource.metadata.generation} of {resource.name} yet, so it is "
            "unclear what to undo. Try again shortly, or name a revision with --to-revision."
        )
    last_good = find_revision(history, status.current_revision)
    if last_good and (status.update_revision != status.current_revision or status.is_true("Stalled")):
        return last_good
    good = (entry for entry in history if entry.succeeded_as)
    earlier = [entry for entry in good if not (last_good and entry.revision.is_restart_of(last_good.revision))]
    if not earlier:
        raise CommandError(f"{resource.name} has no earlier revision that succeeded. Change the spec instead.")
    return max(earlier, key=lambda entry: entry.succeeded_as)


def _with_restart_of(last_good: Revision, spec: Json) -> Json:
    """Taking back a restart would only replace the pods once more."""
    annotations = last_good.spec["server"].get("podTemplate", {}).get("metadata", {}).get("annotations", {})
    kept = {"metadata": {"annotations": {names.RESTARTED_AT: annotations.get(names.RESTARTED_AT)}}}
    return merge(spec, {"server": {"podTemplate": kept}}) if names.RESTARTED_AT in annotations else spec


def _named(resource: Snapshot, history: Sequence[HistoryEntry], number_or_id: str) -> HistoryEntry:
    for entry in history:
        if number_or_id in (entry.revision.id, str(entry.number)):
            return entry
    numbers = ", ".join(str(entry.number) for entry in history) or "none"
    raise CommandError(
        f"{resource.name} has no revision {number_or_id}. It has: {numbers}. "
        f"See `tritonctl rollout history {resource.name}`."
    )


def _with_pinned_commits(revision: Revision) -> Json:
    """Returns its spec, with each Hugging Face branch and each registry's tag replaced by what was served."""
    spec = copy.deepcopy(revision.spec)
    for model in revision.models:
        written, resolved = spec["models"][model.name], model.artifact_spec
        sources = [(written["files"][path], location) for path, location in resolved.files.items()]
        sources += [(written["source"], resolved.source)] if resolved.source else []
        for source, location in sources:
            if location.commit not in location.parsed.revision:  # A URI that is pinned stays as it was written.
                source["uri"] = str(replace(location.parsed, revision=location.commit))
    return spec


def _versions_to_pin(revision: Revision) -> dict[str, list[int]]:
    """Returns the served versions of each model that left the choice to its source, which may have newer ones now."""

    def follows_source(model: Json) -> bool:
        policy = model.get("config", {}).get("version_policy", {})
        return "source" in model and "version" not in model and "specific" not in policy

    written = revision.spec["models"]
    return {model.name: model.versions for model in revision.models if follows_source(written[model.name])}


def _pinned(model: Json, versions: list[int]) -> Json:
    config = model.get("config", {})
    if len(versions) == 1 and "version_policy" not in config:
        return model | {"version": versions[0]}
    return model | {"config": config | {"version_policy": {"specific": {"versions": versions}}}}


def _restored_spec(spec: Json, old: Json, pins: dict[str, list[int]]) -> Json:
    models = old["models"] | {name: _pinned(old["models"][name], versions) for name, versions in pins.items()}
    server = {key: value for key, value in old["server"].items() if key not in LIVE_SETTINGS}
    server |= {key: value for key, value in spec["server"].items() if key in LIVE_SETTINGS}
    restored = spec | {"models": models, "server": server}
    rollout = spec.get("rollout", {})
    if rollout.get("drain", RolloutSpec().drain) != old["rollout"]["drain"]:
        restored["rollout"] = rollout | old["rollout"]
    return restored


def _warnings(resource: Snapshot, target: HistoryEntry, pins: dict[str, list[int]]) -> Iterator[str]:
    if target.outcome == "Failed":
        yield f"{target} failed before: {target.cause}"
    for name, versions in pins.items():
        yield (
            f"{name} is pinned to version {', '.join(map(str, versions))}, because its source may have newer "
            "versions by now. To follow the source again, remove the model's version or version_policy."
        )
    if resource.is_suspended:
        yield f"{resource.name} is suspended: nothing changes until spec.suspend is false."
    metadata = resource.body["metadata"]
    keys = {*metadata.get("labels", {}), *metadata.get("annotations", {})}
    keys |= {entry.get("manager") for entry in metadata.get("managedFields", [])}
    if warning := next((text for text, tool_keys in _GITOPS_TOOLS.items() if keys.intersection(tool_keys)), None):
        yield f"{resource.name}: {warning}. Revert the change there too."


def _print_diff(before: Json, after: Json) -> None:
    old, new = (yaml_writer.dump([{"spec": spec}]).splitlines() for spec in (before, after))
    for line in difflib.unified_diff(old, new, "now", "after", lineterm=""):
        typer.secho(printable(line), fg={"-": "red", "+": "green"}.get(line[:1]))
