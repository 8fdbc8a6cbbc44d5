"""Works out a source's config.pbtxt from a stored revision, which has it only with the spec's `config` merged in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.api.models import ModelSpec
from triton_operator.cli.diff.stored_listings import is_listed
from triton_operator.protocol.contents import CONFIG, Listing
from triton_operator.protocol.locations import location_of
from triton_operator.revisions.review import Draft
from triton_operator.revisions.revision import ResolvedModel, Revision


@dataclass(frozen=True)
class StoredModel:
    """A model of a stored revision, as it was resolved and as it was written."""

    resolved: ResolvedModel
    written: ModelSpec


def earlier_model(name: str, model: ModelSpec, stored: Sequence[Revision]) -> StoredModel | None:
    """The stored model that says most about this one: it has the same source, or else the same name."""
    found = [
        StoredModel(each, ModelSpec.model_validate(revision.spec["models"][each.name], extra="ignore"))
        for revision in (stored if model.uris() else ())
        for each in revision.models
    ]

    def likeness(each: StoredModel) -> tuple[bool, bool]:
        return config_key(each.written) == config_key(model) is not None, each.resolved.name == name

    return max((each for each in found if any(likeness(each))), key=likeness, default=None)


def config_key(model: ModelSpec) -> str | None:
    """The location of the base config. None if the spec has that itself."""
    written = model.files.get(CONFIG, model.source)
    return location_of(written).key if written and written.uri and model.config_pbtxt is None else None


def base_config(
    name: str, model: ModelSpec, draft: Draft, listings: Mapping[str, Listing], earlier: StoredModel | None
) -> tuple[str, str | None]:
    """The config.pbtxt of a source, as far as a merged config shows it, and what about that is a guess."""
    location = draft.artifact_spec.files.get(CONFIG, draft.artifact_spec.source)
    assert location is not None
    where = f"the {CONFIG} at {location.uri}"
    if location is draft.artifact_spec.source and CONFIG not in listings[location.key].entries:
        return "", None
    if earlier is None:
        return "", f"{where} is not known, and may call for a trial or for new pods."

    config, written = modelconfig.to_dict(earlier.resolved.unmarked), earlier.written
    dropped = list(_drop(config, written.config | {"version_policy": None}, model.config | {"version_policy": None}))
    dropped += [path for path in written.config_unset if path not in model.config_unset]
    chose_versions = written.version is not None or "version_policy" in written.config
    config["version_policy"] = {"latest": {"num_versions": 1 if chose_versions else len(earlier.resolved.versions)}}
    if "name" in config:
        config["name"] = name
    base = modelconfig.to_text(modelconfig.overlay(modelconfig.ModelConfig(), config))
    if config_key(written) != location.key or not is_listed(earlier.resolved):
        return base, f"{where} is not known. Where it differs from the present config, so may the rollout."
    return base, f"{', '.join(dropped)} now comes from {where}, which is taken not to set it." if dropped else None


def _drop(config: Json, old: Json, new: Any, prefix: str = "") -> Iterator[str]:
    """Take out of a merged config what only the old overlay sets, and yield those paths."""
    for field, value in old.items():
        if field not in new:
            config.pop(field, None)
            yield prefix + field
        elif isinstance(value, dict) and isinstance(config.get(field), dict):
            yield from _drop(config[field], value, new[field], f"{prefix}{field}.")
