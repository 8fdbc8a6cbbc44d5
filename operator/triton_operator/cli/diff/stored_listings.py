"""What the stored revisions have recorded of their sources, in the form of listings.

A revision has a short digest of each file that it took from a source. Files that no pod has listed are one file, `*`.
"""

from collections.abc import Iterator

from triton_operator.api.resource import Spec
from triton_operator.protocol import contents, file_versions
from triton_operator.protocol.code_scan import UNLOADS, CodeScan
from triton_operator.protocol.contents import CONFIG, SHARED, ListedFile, Listing, version_of
from triton_operator.protocol.locations import SourceLocation
from triton_operator.revisions.resolve import pin
from triton_operator.revisions.review import Draft, Review
from triton_operator.revisions.revision import ResolvedModel, Revision

UNKNOWN = "*"
UNSEEN = ListedFile(size=1, file_version="")


def restated(revision: Revision) -> Revision:
    """The revision with the artifact ids that its files have in assumed listings, so that the two compare."""
    listings, texts = listings_of(revision), revision.texts()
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


def is_listed(model: ResolvedModel) -> bool:
    """Whether a pod has listed its source, as it has not for a revision that was made up from a manifest."""
    return UNKNOWN not in (model.files or {})


def listings_of(revision: Revision) -> dict[str, Listing]:
    listings: dict[str, Listing] = {}
    for model in revision.models:
        guessed, declared = model.calls * model.is_bls, revision.spec["models"][model.name].get("calls", ())
        for location in model.artifact_spec.locations():
            other = listings.get(location.key, Listing(entries={}))
            listings[location.key] = Listing(
                entries=other.entries | dict(_entries(model, location)),
                mentions=[*other.mentions, *(name for name in guessed if name not in declared)],
                engines=[model.imports] if model.imports else other.engines,
                scans=scans_of(model) or other.scans,
                commit=location.commit,
            )
    return listings


def _entries(model: ResolvedModel, location: SourceLocation) -> Iterator[tuple[str, ListedFile]]:
    spec, is_source = model.artifact_spec, location is model.artifact_spec.source
    if is_source:
        overlaid = {version_of(f"{path}/") for path in (*spec.files, *spec.texts)}
        yield from ((f"{number}/", UNSEEN) for number in model.versions if number not in overlaid)
    if model.files is None:  # It has too many files, or is from the first release.
        paths = [CONFIG, *(f"{number}/{UNKNOWN}" for number in model.versions)] if is_source else [UNKNOWN]
        yield from ((path, UNSEEN) for path in paths)
    for path, digest in (model.files or {}).items():
        top = max((top for top in spec.files if f"{path}/".startswith(f"{top}/")), default="")
        if (spec.files[top] if top else spec.source) is location:
            yield path[len(top) :].lstrip("/"), ListedFile(size=1, file_version=file_versions.ETAG + digest)


def scans_of(model: ResolvedModel) -> dict[str, CodeScan] | None:
    return {SHARED: CodeScan(control=(UNLOADS,))} if model.unloads else None
