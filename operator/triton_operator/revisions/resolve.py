"""From a spec and its sources' listings to a revision: pin each model's versions and files, and choose the method.

Each config gets a marker in its `parameters`, by which a server shows that it has loaded exactly those files.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import digest
from triton_operator.api.models import ModelSpec
from triton_operator.api.resource import InferenceModel, Spec
from triton_operator.modelconfig import ModelConfig
from triton_operator.protocol import engines
from triton_operator.protocol.contents import SHARED, Listing, artifact_ids
from triton_operator.protocol.locations import uses_registry
from triton_operator.revisions import calls, llms, method, source_changes
from triton_operator.revisions.cancellation import with_cancellation
from triton_operator.revisions.review import Draft, Review, needed_flags
from triton_operator.revisions.revision import ResolvedModel, Revision, revision_id
from triton_operator.workloads import flags, template
from triton_operator.workloads.defaults import PodDefaults
from triton_operator.workloads.template import PodTemplate


def new_template(
    resource: InferenceModel, reviewed: Review, defaults: PodDefaults, last_good: Revision | None
) -> PodTemplate:
    """The template for new pods. Until a rollout succeeds, candidates with equal pod settings reuse the same pods."""
    spec = resource.spec
    salt = f"{last_good.template.id}/{revision_id(spec)}" if last_good else resource.status.current_revision
    if last_good is None and uses_registry(spec.models.values()):
        salt += "/oci"  # An earlier release may have made pods for an earlier spec, and their agents cannot read it.
    return template.build(resource.metadata.name, spec, defaults, needed_flags(spec, reviewed), salt)


def resolve(
    resource: InferenceModel,
    reviewed: Review,
    sources: Mapping[str, Listing],
    defaults: PodDefaults,
    *,
    last_good: Revision | None = None,
    history: Sequence[Revision] = (),
    serving: bool = False,
) -> Revision:
    spec = resource.spec
    models = pin(spec, reviewed, sources, last_good, history)
    removed = calls.removed_callees(spec, reviewed, sources, last_good)
    chosen = method.choose(spec, models, needed_flags(spec, reviewed), last_good, removed, serving=serving)
    kept_template = last_good.template if last_good and chosen.in_place else None
    written = {name: model.dump() for name, model in spec.models.items()}
    listed = [model for model in models if not reviewed.drafts[model.name].is_restored]
    changed = [path for model in listed for path in source_changes.unrequested(model, written[model.name], last_good)]
    return Revision(
        id=revision_id(spec),
        spec={"models": written, "server": spec.server.dump(), "rollout": {"drain": spec.rollout.drain}},
        models=models,
        template=kept_template or new_template(resource, reviewed, defaults, last_good),
        why=chosen.why,
        source_changes=source_changes.summary(changed),
    )


def with_versions(config: ModelConfig, versions: Iterable[int]) -> ModelConfig:
    pinned = deepcopy(config)
    pinned.ClearField("version_policy")
    pinned.version_policy.specific.versions.extend(sorted(versions))
    return pinned


def pin(
    spec: Spec,
    reviewed: Review,
    sources: Mapping[str, Listing],
    last_good: Revision | None,
    history: Sequence[Revision],
) -> list[ResolvedModel]:
    """Every model of a review that found no error, each after those that it calls."""
    models, callees = {}, calls.callees(spec, reviewed.drafts, sources, spec.models)
    for name, draft in sorted(reviewed.drafts.items()):
        old, artifacts = last_good.model(name) if last_good else None, artifact_ids(name, draft.tree, draft.versions)
        imported = _imported_engines(spec.models[name], draft, sources)
        config = with_versions(_config_of(spec, draft, imported, artifacts, old), draft.versions)
        basis = _basis(config, artifacts)
        kept = old if old and old.basis == basis and not _replaces_streaming_instances(old, config) else None
        marker = _kept_marker(kept, artifacts, history) or digest([basis, artifacts, old and old.marker])
        config.parameters[names.MARKER].string_value = marker
        models[name] = ResolvedModel(
            name=name,
            config=modelconfig.to_text(config),
            marker=marker,
            basis=basis,
            artifacts=artifacts,
            artifact_spec=draft.artifact_spec.pinned(sources),
            calls=callees[name],
            files=source_changes.file_index(draft, sources, len(spec.models)),
            imports=min(imported, default=None),
            unloads=draft.unloads_models or None,
        )
    return calls.callees_first(models)


def _imported_engines(model: ModelSpec, draft: Draft, sources: Mapping[str, Listing]) -> set[str]:
    listed = (sources[location.key].engines or () for location in draft.artifact_spec.locations())
    return engines.imported_by("\n".join(draft.inline_code(model))).union(*listed)


def _config_of(
    spec: Spec, draft: Draft, imported: Iterable[str], artifacts: Mapping[str, str], old: ResolvedModel | None
) -> ModelConfig:
    """A model that serves without cancellation, or without vLLM's health check, is not reloaded only to get them."""
    if draft.is_restored:
        return draft.config
    variants = [draft.config]
    if flags.limits_rate(spec.server.args):
        variants.append(with_cancellation(draft.config, code_sets_batching=draft.code_sets_batching))
    if llms.engine_of(draft.config, imported) == engines.VLLM:
        variants.append(llms.with_health_check(variants[-1]))
    unchanged = (
        each for each in variants if old and (old.basis, old.artifacts) == (_basis(each, artifacts), artifacts)
    )
    return next(unchanged, variants[-1])


def _basis(config: ModelConfig, artifacts: Mapping[str, str]) -> str:
    """Triton changes these two fields without reloading what already serves."""
    rest = deepcopy(config)
    rest.ClearField("version_policy")
    rest.ClearField("instance_group")
    return digest([modelconfig.to_text(rest), artifacts[SHARED]])


def _replaces_streaming_instances(old: ResolvedModel, config: ModelConfig) -> bool:
    """That would end their streams, so the model is reloaded instead. For counts, see `layouts.with_streams_kept`."""

    def without_counts(each: ModelConfig) -> list[object]:
        groups = list(deepcopy(each).instance_group)
        for group in groups:
            group.ClearField("count")
        return groups

    return old.is_decoupled and without_counts(old.parsed) != without_counts(config)


def _kept_marker(old: ResolvedModel | None, artifacts: Mapping[str, str], history: Sequence[Revision]) -> str | None:
    """A new marker reloads every version, so a model keeps its marker for as long as it identifies the files.

    That is so while no revision has used the marker for other files under one of these version numbers.
    """
    if old is None:
        return None
    alike = [old, *(m for revision in history if (m := revision.model(old.name)) and m.marker == old.marker)]
    is_unique = all(model.artifacts.get(folder, each) == each for model in alike for folder, each in artifacts.items())
    return old.marker if is_unique else None
