"""The ConfigMap's data: the manifest for the agents, and the texts that it refers to."""

from collections.abc import Iterable, Mapping

from triton_operator.api.resource import Spec
from triton_operator.protocol.locations import location_of, locations_of
from triton_operator.protocol.manifest import ListingRequest, Manifest, WatchdogSettings
from triton_operator.revisions.calls import loaded_in_order
from triton_operator.revisions.layouts import RenderedLayout, build_manifest, config_map_data
from triton_operator.revisions.revision import Revision
from triton_operator.rollout.desired import DesiredState

MAX_BYTES = 900 * 1024  # The API server allows 1 MiB, and single pods' layouts come on top.
MAX_KEPT_REVISIONS = 10


def manifest_of(
    desired: DesiredState, next_layouts: Iterable[RenderedLayout | None] = ()
) -> tuple[Manifest, dict[str, str]]:
    """The manifest, and the texts that it refers to."""
    rollout, trial = desired.rollout, desired.trial.rendered if desired.trial else None
    last_good, candidate = rollout.last_good, rollout.candidate if desired.candidate else None
    layouts = [desired.startup, desired.last_good, desired.candidate, trial, *next_layouts]
    manifest, texts = build_manifest(
        filter(None, layouts), filter(None, [last_good, candidate, *desired.kept_revisions])
    )
    fields: dict[str, object] = {"watchdog": WatchdogSettings.of(rollout.spec.server.watchdog)}
    if last_good and desired.startup:
        fields["start"] = {last_good.template.id: desired.startup.layout.id}
        fields["load_in_order"] = loaded_in_order(last_good.models)
    if candidate and desired.candidate:
        fields["prefetch"] = {candidate.template.id: desired.candidate.layout.id}
    if desired.listing_request:
        commits = None if rollout.idle else rollout.pinned_commits
        fields["listing_request"] = listing_request_of(rollout.spec, desired.listing_request, last_good, commits)
    return manifest.replace(**fields), texts


def listing_request_of(
    spec: Spec, request: str, last_good: Revision | None = None, commits: Mapping[str, str] | None = None
) -> ListingRequest:
    """The last good revision's models are searched for too, in case the spec removes one that is still called."""
    asked: dict[str, list[int | None]] = {}
    for model in spec.models.values():
        for written in model.references():
            asked.setdefault(location_of(written).key, []).append(model.version if written is model.source else None)
    locations, pinned = locations_of(spec.models.values()), commits or {}
    return ListingRequest(
        id=request,
        locations=[location.replace(commit=pinned.get(location.key, "")) for location in locations],
        models=sorted({*spec.models, *(model.name for model in (last_good.models if last_good else ()))}),
        versions={key: [n for n in numbers if n is not None] for key, numbers in asked.items() if None not in numbers},
    )


def without_excess_versions(desired: DesiredState) -> DesiredState:
    """Give up the oldest versions that keepOldVersion keeps, while they would stand in the way of a change."""
    while (keeping := desired.rollout.status.rollout.keeping) and not desired.observed.read_only:
        size = sum(len(text.encode()) for text in config_map_data(*manifest_of(desired)).values())
        if size <= MAX_BYTES and len(keeping) <= MAX_KEPT_REVISIONS:
            break
        limit = (
            f"at most {MAX_KEPT_REVISIONS} revisions are kept, whose inline files and configs must fit in a ConfigMap"
        )
        message = (
            f"The versions of revision {keeping[0].revision} are unloaded before keepOldVersion has passed: {limit}."
        )
        rollout = desired.rollout.with_state(keeping=keeping[1:])
        desired = DesiredState(rollout.with_event("OldVersionsDropped", message, warning=True))
    return desired
