"""Which files a candidate takes from its sources that the change of the spec did not ask for.

Every rollout lists all sources again, so it also ships whatever was overwritten there since the last one.
"""

import json
from collections.abc import Iterator, Mapping

from triton_operator.api.base import Json, digest
from triton_operator.protocol.contents import CONFIG, SHARED, ArtifactSpec, Listing, version_of
from triton_operator.revisions.review import Draft
from triton_operator.revisions.revision import ResolvedModel, Revision

MAX_INDEX_BYTES = 128 * 1024  # of all models together; a model with more files is compared by its folders
MAX_NAMED = 10


def file_index(draft: Draft, sources: Mapping[str, Listing], models: int) -> dict[str, str] | None:
    """A digest of each file that the model takes from a source, by its path."""
    served, index = (None, *draft.versions), {}
    for path, file in (draft.tree or {}).items():
        if file.location and path == CONFIG:
            index[path] = digest(sources[file.location.key].config, 8)
        elif file.location and not path.endswith("/") and version_of(path) in served:
            index[path] = file.identity[:8]
    return index if index and len(json.dumps(index)) * models <= MAX_INDEX_BYTES else None


def unrequested(new: ResolvedModel, written: Json, last_good: Revision | None) -> Iterator[str]:
    """Yield paths such as `resnet/1/model.onnx`, or those of folders where the files are not known."""
    if last_good is None or (old := last_good.model(new.name)) is None:
        return
    was_written = last_good.spec["models"][new.name]
    paths = _changed_files(old, new) if old.files and new.files else _changed_folders(old, new, was_written, written)
    if _version_choice(was_written) == _version_choice(written):
        paths += [f"{version}/" for version in new.versions if version not in old.versions]
    for path in sorted(paths):
        origin = _origin(new.artifact_spec, path)
        if origin and origin == _origin(old.artifact_spec, path) and not (path == CONFIG and "configPbtxt" in written):
            yield f"{new.name}/{path}"


def summary(paths: list[str]) -> str | None:
    more = f" and {len(paths) - MAX_NAMED} more" if len(paths) > MAX_NAMED else ""
    return ", ".join(paths[:MAX_NAMED]) + more or None


def _changed_files(old: ResolvedModel, new: ResolvedModel) -> list[str]:
    before, after, in_both = old.files or {}, new.files or {}, {None, *set(old.versions).intersection(new.versions)}
    return [path for path in before | after if before.get(path) != after.get(path) and version_of(path) in in_both]


def _changed_folders(old: ResolvedModel, new: ResolvedModel, was_written: Json, written: Json) -> list[str]:
    if was_written.get("files") != written.get("files"):
        return []
    changed = [folder for folder, artifact in new.artifacts.items() if old.artifacts.get(folder, artifact) != artifact]
    is_same_spec = was_written | {"checks": None} == written | {"checks": None}
    is_new_config = is_same_spec and old.versions == new.versions and old.plain_config != new.plain_config
    return [*("" if folder == SHARED else f"{folder}/" for folder in changed), *[CONFIG] * is_new_config]


def _version_choice(written: Json) -> object:
    return written.get("version"), written.get("config", {}).get("version_policy"), written.get("configPbtxt")


def _origin(artifact_spec: ArtifactSpec, path: str) -> tuple[str, str] | None:
    """The URI and the checksum that the spec gives for a path. None for an inline file."""
    if path in artifact_spec.texts:
        return None
    above = [top for top in artifact_spec.files if f"{path}/".startswith(f"{top}/")]
    location = artifact_spec.files[max(above)] if above else artifact_spec.source
    return (location.uri, location.sha256) if location else None
