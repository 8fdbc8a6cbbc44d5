"""How the models of a candidate differ from those of the last good revision."""

from collections.abc import Collection, Iterator
from typing import Any

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.cli.diff.redaction import redacted
from triton_operator.cli.diff.report import FieldChange, FileChange, ModelChange
from triton_operator.cli.diff.stored_listings import UNKNOWN, is_listed
from triton_operator.protocol.contents import CONFIG, version_of
from triton_operator.revisions.calls import with_callers
from triton_operator.revisions.changes import changes
from triton_operator.revisions.revision import ResolvedModel, Revision

_OPERATORS_QUEUE_POLICY = {"allow_timeout_override": True}  # See `revisions.cancellation`.


def model_changes(
    last_good: Revision | None, candidate: Revision, unknown_versions: Collection[str]
) -> list[ModelChange]:
    """In the order of loading, and then the removed ones."""
    before = {model.name: model for model in last_good.models} if last_good else {}
    changed = [model.name for model in candidate.models if not model.loads_like(before.get(model.name))]
    callers = {name: with_callers([name], candidate.models) - {name} for name in changed}
    found = []
    for new in candidate.models:
        old, callees = before.pop(new.name, None), [name for name in changed if new.name in callers[name]]
        change = _kind_of_change(old, new)
        if last_good and change in (None, "instances") and new.name in unknown_versions:
            change = change if _choice(last_good, new.name) == _choice(candidate, new.name) else "versions"
        if change := change or (callees and "callees"):
            found.append(
                ModelChange(
                    name=new.name,
                    change=change,
                    old_versions=_versions(old, last_good),
                    new_versions=None if new.name in unknown_versions else new.versions,
                    files=list(_file_changes(old, new)),
                    config=_config_changes(old, new) if old else [],
                    is_ensemble=bool(new.members),
                    changed_callees=callees,
                )
            )
    removed = (
        ModelChange(name=name, change="removed", old_versions=_versions(old, last_good)) for name, old in before.items()
    )
    return [*found, *removed]


def _kind_of_change(old: ResolvedModel | None, new: ResolvedModel) -> Any:
    if old is None:
        return "added"
    if not is_listed(new) and (old.files or {}).get(UNKNOWN) != (new.files or {})[UNKNOWN]:
        return "source"
    if old.marker != new.marker:
        return "reloaded"
    if old.artifacts != new.artifacts:
        return "versions"
    return "instances" if old.config != new.config else None


def _choice(revision: Revision, model: str) -> tuple[Any, Any]:
    """How the spec chooses the model's versions."""
    written = revision.spec["models"][model]
    return written.get("version"), written.get("config", {}).get("version_policy")


def _versions(model: ResolvedModel | None, revision: Revision | None) -> list[int] | None:
    if model is None or revision is None:
        return None
    version, policy = _choice(revision, model.name)
    is_pinned = version is not None or "specific" in (policy or {})
    return model.versions if is_pinned or is_listed(model) else None


def _config_changes(old: ResolvedModel, new: ResolvedModel) -> list[FieldChange]:
    def fields(model: ResolvedModel) -> Json:
        config: Json = modelconfig.to_dict(model.unmarked) | {"version_policy": None}
        if config.get("dynamic_batching", {}).get("default_queue_policy") == _OPERATORS_QUEUE_POLICY:
            del config["dynamic_batching"]["default_queue_policy"]
        return config

    return [
        FieldChange(field=each.field, old=redacted(each.old, each.path), new=redacted(each.new, each.path))
        for each in changes(fields(old), fields(new))
    ]


def _file_changes(old: ResolvedModel | None, new: ResolvedModel) -> Iterator[FileChange]:
    before, after = _files(old) if old else {}, _files(new)
    inline = {*new.artifact_spec.texts, *(old.artifact_spec.texts if old else ())}
    differing = [path for path in sorted(before | after) if before.get(path) != after.get(path)]
    unlisted = [path for path in differing if path.rpartition("/")[2] == UNKNOWN]
    entries = {f"{top}/{UNKNOWN}": top for model in (old, new) if model for top in model.artifact_spec.files}
    for path in differing:
        if path in inline or not any(_covers(other, path) for other in unlisted if other != path):
            was, stays = _has(before, path), _has(after, path)
            change: Any = "changed" if was and stays else "removed" if was else "added"
            yield FileChange(path=entries.get(path, path), change=change)  # An entry of `files` may be a lone file.


def _has(files: Collection[str], path: str) -> bool:
    return any(_covers(path, each) for each in files) if path.endswith(UNKNOWN) else path in files


def _covers(unlisted: str, path: str) -> bool:
    return f"{path}/".startswith(unlisted.removesuffix(UNKNOWN))


def _files(model: ResolvedModel) -> dict[str, str]:
    """A digest of each file that is served, by its path. Without an index of the files, a folder is one."""
    folders = {f"{folder}/{UNKNOWN}".lstrip("/"): artifact for folder, artifact in model.artifacts.items()}
    listed = model.files or (folders if model.artifact_spec.locations() else {})
    files, served = listed | model.artifact_spec.texts, (None, *model.versions)
    return {path: digest for path, digest in files.items() if path != CONFIG and version_of(path) in served}
