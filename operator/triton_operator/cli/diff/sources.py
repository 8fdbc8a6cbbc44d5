"""What a forecast assumes about sources, since only a pod can list them.

A stored revision has a digest of each file that it took from a source, and its merged configs. From those come
listings on which the operator's own code can resolve a spec. A folder that no revision has seen gets one file, `*`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.api.models import ModelSpec
from triton_operator.api.resource import Spec
from triton_operator.protocol import contents, file_versions
from triton_operator.protocol.contents import CONFIG, ListedFile, Listing, version_of
from triton_operator.protocol.locations import SourceLocation, location_of
from triton_operator.revisions.resolve import pin
from triton_operator.revisions.review import Draft, Review, review
from triton_operator.revisions.revision import ResolvedModel, Revision

UNKNOWN = "*"
_UNSEEN = ListedFile(size=1, file_version="")


@dataclass(frozen=True)
class AssumedSources:
    """Listings for a spec, and its review on them."""

    listings: dict[str, Listing]
    reviewed: Review
    assumptions: list[str]
    unknown_versions: set[str]  # models whose versions depend on what their sources have


@dataclass(frozen=True)
class _StoredModel:
    resolved: ResolvedModel
    written: ModelSpec


def restated(revision: Revision) -> Revision:
    """The revision with the artifact ids that its files have in assumed listings, so that the two compare."""
    listings, texts = _listings_of(revision), revision.texts()
    drafts = {
        model.name: Draft(
            model.unmarked,
            True,
            model.artifact_spec,
            contents.assemble(model.artifact_spec, listings, texts),
            is_restored=True,
        )
        for model in revision.models
        if model.artifact_spec.locations()
    }
    spec = Spec.model_validate(revision.spec, extra="ignore")
    pinned = pin(spec, Review(drafts, []), listings, None, ())
    ids = {each.name: {"artifacts": each.artifacts, "basis": each.basis, "files": each.files} for each in pinned}
    return revision.replace(models=[model.replace(**ids.get(model.name, {})) for model in revision.models])


def assume(spec: Spec, offline: Review, stored: Sequence[Revision], restore: Revision | None) -> AssumedSources:
    """The first of the `stored` revisions that has seen something is believed. Only `restore` is restated."""
    seen = [_listings_of(revision) for revision in stored]
    listings, assumptions, guesses, models = dict[str, Listing](), list[str](), list[str](), {}
    restored_versions = {model.name: model.versions for model in restore.models} if restore else {}
    unknown_versions = set()
    for name, model in spec.models.items():
        draft, earlier = offline.drafts[name], _earlier_model(name, model, stored)
        asked = restored_versions.get(name) or list(draft.config.version_policy.specific.versions)
        keeps_versions = earlier is not None and _chooses_versions_like(model, earlier.written)
        for location in draft.artifact_spec.locations():
            known = [each[location.key] for each in (listings, *seen) if location.key in each]
            listing = known[0] if known else _unseen(location, draft, earlier)
            if location is draft.artifact_spec.source:
                listing = _with_versions(listing, asked or ([] if keeps_versions else None), known, model, earlier)
            listings[location.key] = listing
            assumptions += _assumptions(name, location, listing, asked)
        if model.source and not asked and not (earlier and keeps_versions and is_listed(earlier.resolved)):
            unknown_versions.add(name)
            assumptions.append(f"{name}: the versions that it would serve are not known.")
        elif model.source and not asked:
            assumptions.append(f"{name}: it gets a newer version, if its source has one by now.")
        models[name] = model
        if not draft.complete:
            base, guess = _base_config(name, model, draft, listings, earlier)
            models[name] = model.model_copy(update={"config_pbtxt": base})
            guesses += [f"{name}: {guess}"] if guess else []

    assumed = spec.model_copy(update={"models": models})
    listings = {key: _without_calls_of_removed(each, key, spec, stored) for key, each in listings.items()}
    reviewed = review(assumed, listings, restore=restore)
    # The names and sizes of assumed files prove nothing, and neither does a config that is a guess.
    of_configs = [] if guesses or not listings else review(assumed, {}, assume_auto_complete=True).errors
    findings = [finding for finding in of_configs if finding.model]
    if not all(name in reviewed.drafts and reviewed.drafts[name].versions for name in spec.models):
        findings += reviewed.errors
    notes = list(dict.fromkeys([*assumptions, *guesses]))
    return AssumedSources(listings, Review(reviewed.drafts, findings), notes, unknown_versions)


def is_listed(model: ResolvedModel) -> bool:
    """Whether a pod has listed its source, as it has not for a revision that was made up from a manifest."""
    return UNKNOWN not in (model.files or {})


def _listings_of(revision: Revision) -> dict[str, Listing]:
    listings: dict[str, Listing] = {}
    for model in revision.models:
        for location in model.artifact_spec.locations():
            other = listings.get(location.key, Listing(entries={}))
            listings[location.key] = Listing(
                entries=other.entries | dict(_entries(model, location)),
                mentions=[*other.mentions, *(model.calls if model.is_bls else ())],
                engines=[model.imports] if model.imports else other.engines,
                commit=location.commit,
            )
    return listings


def _entries(model: ResolvedModel, location: SourceLocation) -> Iterator[tuple[str, ListedFile]]:
    spec, is_source = model.artifact_spec, location is model.artifact_spec.source
    if is_source:
        overlaid = {version_of(f"{path}/") for path in (*spec.files, *spec.texts)}
        yield from ((f"{number}/", _UNSEEN) for number in model.versions if number not in overlaid)
    if model.files is None:  # It has too many files, or is from the first release.
        paths = [CONFIG, *(f"{number}/{UNKNOWN}" for number in model.versions)] if is_source else [UNKNOWN]
        yield from ((path, _UNSEEN) for path in paths)
    for path, digest in (model.files or {}).items():
        top = max((top for top in spec.files if f"{path}/".startswith(f"{top}/")), default="")
        if (spec.files[top] if top else spec.source) is location:
            yield path[len(top) :].lstrip("/"), ListedFile(size=1, file_version=file_versions.ETAG + digest)


def _unseen(location: SourceLocation, draft: Draft, earlier: _StoredModel | None) -> Listing:
    """Its code is taken to call and import what the model's did before."""
    old = earlier.resolved if earlier else None
    return Listing(
        entries=dict.fromkeys([UNKNOWN, CONFIG] if location is draft.artifact_spec.source else [UNKNOWN], _UNSEEN),
        mentions=old.calls if old and old.is_bls else [],
        engines=[old.imports] if old and old.imports else None,
    )


def _versions_in(listing: Listing) -> set[int]:
    return {number for path in listing.entries if (number := version_of(path)) is not None}


def _overlaid_versions(model: ModelSpec) -> set[int]:
    return {number for path in model.files if (number := version_of(f"{path}/")) is not None}


def _with_versions(
    listing: Listing, wanted: list[int] | None, known: Sequence[Listing], model: ModelSpec, earlier: _StoredModel | None
) -> Listing:
    """None asks for every version that is known."""
    overlaid, entries = _overlaid_versions(model), dict(listing.entries)
    if wanted is None:
        wanted = [number for each in known for number in _versions_in(each)] or ([] if overlaid else [1])
    served_without_it = overlaid.intersection(earlier.resolved.versions if earlier else ())
    for number in set(wanted) - _versions_in(listing) - served_without_it:
        unseen = {f"{number}/{UNKNOWN}": _UNSEEN}
        files = next((each.entries for each in known if number in _versions_in(each)), unseen)
        entries |= {path: file for path, file in files.items() if version_of(path) == number}
    return listing.replace(entries=entries)


def _without_calls_of_removed(listing: Listing, key: str, spec: Spec, stored: Sequence[Revision]) -> Listing:
    """A change that removes a callee, and gives its caller other files, is taken to remove the call too."""
    before = Spec.model_validate(stored[0].spec, extra="ignore").models if stored else {}
    users = {name: model for name, model in spec.models.items() if key in _keys(model)}
    if all(name in before and _files_of(model) == _files_of(before[name]) for name, model in users.items()):
        return listing
    return listing.replace(mentions=[name for name in listing.mentions if name in spec.models])


def _keys(model: ModelSpec) -> list[str]:
    return [location_of(written).key for written in model.references()]


def _files_of(model: ModelSpec) -> Json:
    return model.dump() | {"checks": None}


def _assumptions(name: str, location: SourceLocation, listing: Listing, asked: Sequence[int]) -> Iterator[str]:
    if UNKNOWN in listing.entries:
        yield f"{name}: the files at {location.uri} are not known."
        return
    for number in asked:
        if f"{number}/{UNKNOWN}" in listing.entries:
            yield f"{name}: the files of version {number} at {location.uri} are not known, nor whether it exists."
    yield "Sources are taken to be as they were last listed. Whatever has changed there since is rolled out too."


def _earlier_model(name: str, model: ModelSpec, stored: Sequence[Revision]) -> _StoredModel | None:
    """The stored model that says most about this one: it has the same source, or else the same name."""
    found = [
        _StoredModel(each, ModelSpec.model_validate(revision.spec["models"][each.name], extra="ignore"))
        for revision in (stored if model.uris() else ())
        for each in revision.models
    ]

    def likeness(each: _StoredModel) -> tuple[bool, bool]:
        return _config_key(each.written) == _config_key(model) is not None, each.resolved.name == name

    return max((each for each in found if any(likeness(each))), key=likeness, default=None)


def _config_key(model: ModelSpec) -> str | None:
    """The location of the base config. None if the spec has that itself."""
    written = model.files.get(CONFIG, model.source)
    return location_of(written).key if written and written.uri and model.config_pbtxt is None else None


def _chooses_versions_like(model: ModelSpec, other: ModelSpec) -> bool:
    def choice(each: ModelSpec) -> object:
        source = each.source and location_of(each.source).key
        return source, each.version, each.config.get("version_policy"), _overlaid_versions(each)

    return choice(model) == choice(other)


def _base_config(
    name: str, model: ModelSpec, draft: Draft, listings: Mapping[str, Listing], earlier: _StoredModel | None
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
    if _config_key(written) != location.key or not is_listed(earlier.resolved):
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
