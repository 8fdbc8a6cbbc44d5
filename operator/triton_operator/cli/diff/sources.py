"""What a forecast assumes about a spec's sources, since only a pod can list them.

The result is listings on which the operator's own code can resolve the spec, and a sentence for each assumption.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_operator.api.base import Json
from triton_operator.api.models import ModelSpec
from triton_operator.api.resource import Spec
from triton_operator.cli.diff.base_config import StoredModel, base_config, earlier_model
from triton_operator.cli.diff.stored_listings import UNKNOWN, UNSEEN, is_listed, listings_of, scans_of
from triton_operator.protocol.contents import CONFIG, Listing, version_of
from triton_operator.protocol.locations import SourceLocation, location_of
from triton_operator.revisions.review import Draft, Review, review
from triton_operator.revisions.revision import Revision


@dataclass(frozen=True)
class AssumedSources:
    """Listings for a spec, and its review on them."""

    listings: dict[str, Listing]
    reviewed: Review
    assumptions: list[str]
    unknown_versions: set[str]  # models whose versions depend on what their sources have


def assume(spec: Spec, offline: Review, stored: Sequence[Revision], restore: Revision | None) -> AssumedSources:
    """The first of the `stored` revisions that has seen something is believed. `restore` has been restated."""
    seen = [listings_of(revision) for revision in stored]
    listings, assumptions, guesses, models = dict[str, Listing](), list[str](), list[str](), {}
    restored_versions = {model.name: model.versions for model in restore.models} if restore else {}
    unknown_versions = set()
    for name, model in spec.models.items():
        draft, earlier = offline.drafts[name], earlier_model(name, model, stored)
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
            assumptions.append(
                f"{name}: the versions that it would serve are not known. A new one may call for a trial."
            )
        elif model.source and not asked:
            assumptions.append(f"{name}: it gets a newer version, if its source has one by now.")
        models[name] = model
        if not draft.complete:
            base, guess = base_config(name, model, draft, listings, earlier)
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


def _unseen(location: SourceLocation, draft: Draft, earlier: StoredModel | None) -> Listing:
    """Its code is taken to call and import what the model's did before."""
    old = earlier.resolved if earlier else None
    return Listing(
        entries=dict.fromkeys([UNKNOWN, CONFIG] if location is draft.artifact_spec.source else [UNKNOWN], UNSEEN),
        mentions=old.calls if old and old.is_bls else [],
        engines=[old.imports] if old and old.imports else None,
        scans=scans_of(old) if old else None,
    )


def _versions_in(listing: Listing) -> set[int]:
    return {number for path in listing.entries if (number := version_of(path)) is not None}


def _overlaid_versions(model: ModelSpec) -> set[int]:
    return {number for path in model.files if (number := version_of(f"{path}/")) is not None}


def _with_versions(
    listing: Listing, wanted: list[int] | None, known: Sequence[Listing], model: ModelSpec, earlier: StoredModel | None
) -> Listing:
    """None asks for every version that is known."""
    overlaid, entries = _overlaid_versions(model), dict(listing.entries)
    if wanted is None:
        wanted = [number for each in known for number in _versions_in(each)] or ([] if overlaid else [1])
    served_without_it = overlaid.intersection(earlier.resolved.versions if earlier else ())
    for number in set(wanted) - _versions_in(listing) - served_without_it:
        unseen = {f"{number}/{UNKNOWN}": UNSEEN}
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


def _chooses_versions_like(model: ModelSpec, other: ModelSpec) -> bool:
    def choice(each: ModelSpec) -> object:
        source = each.source and location_of(each.source).key
        return source, each.version, each.config.get("version_policy"), _overlaid_versions(each)

    return choice(model) == choice(other)
