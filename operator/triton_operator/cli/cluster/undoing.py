"""Which revision to go back to, and the spec that leads there.

The operator never writes a spec, so undoing is an ordinary edit by the user, and is rolled out as one.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from triton_operator.api.base import Json
from triton_operator.api.rollout import RolloutSpec
from triton_operator.cli.cluster.history import Entry, by_id
from triton_operator.cli.cluster.snapshot import CommandError, Snapshot
from triton_operator.revisions.revision import Revision

_LIVE = ("logging", "tracing")  # the parts of spec.server that belong to no revision

# Labels, annotations and field managers, with what each tool then does. Flux and Argo CD may run Helm.
_OWNERS = {
    "Argo CD manages it, and its next sync puts Git's spec back": (
        "argocd.argoproj.io/tracking-id",
        "argocd.argoproj.io/instance",
        "argocd-controller",
    ),
    "Flux manages it, and will put Git's spec back": (
        "kustomize.toolkit.fluxcd.io/name",
        "helm.toolkit.fluxcd.io/name",
    ),
    "Helm manages it, and its next upgrade puts the chart's spec back, or stops at a conflict": (
        "meta.helm.sh/release-name",
    ),
}


@dataclass(frozen=True)
class Undo:
    target: Entry
    spec: Json
    warnings: list[str]


def plan(now: Snapshot, history: Sequence[Entry], asked: str | None) -> Undo:
    target = _default(now, history) if asked is None else _named(now, history, asked)
    revision = target.revision
    # Last good is never resolved again, and a pin would make a new revision of it.
    pins = {} if revision.id == now.status.current_revision else _pins(revision)
    old = revision.spec if revision.id == now.status.current_revision else _with_commits(revision)
    return Undo(target, _restored(now.spec, old, pins), list(_warnings(now, target, pins)))


def _default(now: Snapshot, history: Sequence[Entry]) -> Entry:
    status = now.status
    if not now.is_observed:
        raise CommandError(
            f"the operator has not seen generation {now.metadata.generation} of {now.name} yet, so it is "
            "unclear what to undo. Try again shortly, or name a revision with --to-revision."
        )
    good = by_id(history, status.current_revision)
    if good and (status.update_revision != status.current_revision or status.is_true("Stalled")):
        return good
    earlier = [entry for entry in history if entry.outcome == "Succeeded" and entry is not good]
    if not earlier:
        raise CommandError(f"{now.name} has no earlier revision that succeeded. Change the spec instead.")
    return earlier[-1]


def _named(now: Snapshot, history: Sequence[Entry], asked: str) -> Entry:
    for entry in history:
        if asked in (entry.revision.id, str(entry.number)):
            return entry
    kept = ", ".join(str(entry.number) for entry in history) or "none"
    raise CommandError(
        f"{now.name} has no revision {asked}; it keeps {kept}. See `tritonctl rollout history {now.name}`."
    )


def _with_commits(revision: Revision) -> Json:
    """Its spec, with each Hugging Face branch replaced by the commit that was served."""
    spec = copy.deepcopy(revision.spec)
    for model in revision.models:
        written = spec["models"][model.name]
        references = [(written["files"][path], place) for path, place in model.artifact_spec.files.items()]
        references += [(written["source"], model.artifact_spec.source)] if model.artifact_spec.source else []
        for reference, place in references:
            if place.commit:
                reference["uri"] = str(replace(place.parsed, revision=place.commit))
    return spec


def _pins(revision: Revision) -> dict[str, list[int]]:
    """The versions of each model that left the choice to its source, which may hold newer ones by now."""

    def is_open(model: Json) -> bool:
        policy = model.get("config", {}).get("version_policy", {})
        return "source" in model and "version" not in model and "specific" not in policy

    written = revision.spec["models"]
    return {model.name: model.versions for model in revision.models if is_open(written[model.name])}


def _pinned(model: Json, versions: list[int]) -> Json:
    config = model.get("config", {})
    if len(versions) == 1 and "version_policy" not in config:
        return model | {"version": versions[0]}
    return model | {"config": config | {"version_policy": {"specific": {"versions": versions}}}}


def _restored(spec: Json, old: Json, pins: dict[str, list[int]]) -> Json:
    models = old["models"] | {name: _pinned(old["models"][name], versions) for name, versions in pins.items()}
    server = {key: value for key, value in old["server"].items() if key not in _LIVE}
    server |= {key: value for key, value in spec["server"].items() if key in _LIVE}
    restored = spec | {"models": models, "server": server}
    rollout = spec.get("rollout", {})
    if rollout.get("drain", RolloutSpec().drain) != old["rollout"]["drain"]:
        restored["rollout"] = rollout | old["rollout"]
    return restored


def _warnings(now: Snapshot, target: Entry, pins: dict[str, list[int]]) -> Iterator[str]:
    if target.outcome == "Failed":
        yield f"{target} failed before: {target.cause}"
    for name, versions in pins.items():
        yield (
            f"{name} is pinned to version {', '.join(map(str, versions))}, since its source may hold newer "
            "ones. Take the pin out of the resource to follow the source again."
        )
    if now.is_suspended:
        yield f"{now.name} is suspended: nothing changes until spec.suspend is false."
    metadata = now.body["metadata"]
    marks = {*metadata.get("labels", {}), *metadata.get("annotations", {})}
    marks |= {entry.get("manager") for entry in metadata.get("managedFields", [])}
    if owner := next((owner for owner, signs in _OWNERS.items() if marks.intersection(signs)), None):
        yield f"{now.name}: {owner}. Revert the change there too."
