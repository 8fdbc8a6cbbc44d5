"""From a spec and its sources' listings to a revision: pin each model's versions and files, and choose the method.

Each config gets a marker in its `parameters`, by which a server shows that it has loaded exactly those files.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import digest
from triton_operator.api.resource import InferenceModel, Spec
from triton_operator.modelconfig import ModelConfig
from triton_operator.protocol.contents import SHARED, Listing, artifact_files, artifact_id, mentioned
from triton_operator.revisions import method
from triton_operator.revisions.review import Draft, Review, needed_flags
from triton_operator.revisions.revision import ResolvedModel, Revision, revision_id
from triton_operator.workloads import template
from triton_operator.workloads.template import AgentImage, PodTemplate


def new_template(
    resource: InferenceModel, reviewed: Review, agent: AgentImage, last_good: Revision | None
) -> PodTemplate:
    """The template for new pods. Until a rollout succeeds, candidates with equal pod settings reuse the same pods."""
    spec = resource.spec
    salt = f"{last_good.template.id}/{revision_id(spec)}" if last_good else resource.status.current_revision
    return template.build(resource.metadata.name, spec, agent, needed_flags(spec, reviewed), salt)


def resolve(
    resource: InferenceModel,
    reviewed: Review,
    sources: Mapping[str, Listing],
    agent: AgentImage,
    *,
    last_good: Revision | None = None,
    history: Sequence[Revision] = (),
    serving: bool = False,
) -> Revision:
    spec = resource.spec
    models = pin(spec, reviewed, sources, last_good, history)
    chosen = method.choose(spec, models, needed_flags(spec, reviewed), last_good, serving=serving)
    kept_template = last_good.template if last_good and chosen.in_place else None
    written = {
        "models": {name: model.dump() for name, model in spec.models.items()},
        "server": spec.server.dump(),
        "rollout": {"drain": spec.rollout.drain},
    }
    return Revision(
        id=revision_id(spec),
        spec=written,
        models=models,
        template=kept_template or new_template(resource, reviewed, agent, last_good),
        why=chosen.why,
    )


def with_versions(config: ModelConfig, versions: Iterable[int]) -> ModelConfig:
    pinned = deepcopy(config)
    pinned.ClearField("version_policy")
    pinned.version_policy.specific.versions.extend(sorted(versions))
    return pinned


def versions_of(draft: Draft) -> list[int]:
    available = modelconfig.versions_in(draft.tree)
    if not available and draft.config.HasField("ensemble_scheduling"):
        available = list(draft.config.version_policy.specific.versions) or [1]  # the agent makes the folder
    return modelconfig.select_versions(draft.config, available)


def pin(
    spec: Spec,
    reviewed: Review,
    sources: Mapping[str, Listing],
    last_good: Revision | None,
    history: Sequence[Revision],
) -> list[ResolvedModel]:
    """Every model of a review that found no error, each after those that it calls."""
    models = {}
    for name, draft in sorted(reviewed.drafts.items()):
        versions = versions_of(draft)
        folders = [SHARED, *map(str, versions)]
        artifacts = {folder: artifact_id(name, folder, artifact_files(draft.tree or {}, folder)) for folder in folders}
        basis = digest([_without_rollable(draft.config), artifacts[SHARED]])
        marker = _marker(name, basis, artifacts, last_good, history)
        config = with_versions(draft.config, versions)
        config.parameters[names.MARKER].string_value = marker
        models[name] = ResolvedModel(
            name=name,
            config=modelconfig.to_text(config),
            marker=marker,
            basis=basis,
            artifacts=artifacts,
            artifact_spec=draft.artifact_spec.pinned(sources),
            calls=_calls(name, spec, draft, sources),
        )
    return _callees_first(models)


def _without_rollable(config: ModelConfig) -> str:
    """Triton changes these two fields without reloading what already serves."""
    rest = deepcopy(config)
    rest.ClearField("version_policy")
    rest.ClearField("instance_group")
    return modelconfig.to_text(rest)


def _marker(
    name: str, basis: str, artifacts: Mapping[str, str], last_good: Revision | None, history: Sequence[Revision]
) -> str:
    """A new marker reloads every version, so a model keeps its marker for as long as it identifies the files.

    That is so while no revision has used the marker for other files under one of these version numbers.
    """
    old = last_good.model(name) if last_good else None
    if old and old.basis == basis:
        alike = [old, *(m for revision in history if (m := revision.model(name)) and m.marker == old.marker)]
        if all(
            model.artifacts.get(folder, artifact) == artifact
            for model in alike
            for folder, artifact in artifacts.items()
        ):
            return old.marker
    return digest([basis, artifacts, old and old.marker])


def _calls(name: str, spec: Spec, draft: Draft, sources: Mapping[str, Listing]) -> list[str]:
    others = [other for other in spec.models if other != name]
    if draft.config.HasField("ensemble_scheduling"):
        return sorted({step.model_name for step in draft.config.ensemble_scheduling.step} & set(others))
    code = [file.inline or "" for path, file in spec.models[name].files.items() if path.endswith(".py")]
    called = {callee for text in code for callee in mentioned(text, others)}
    called |= {callee for location in draft.artifact_spec.locations() for callee in sources[location.key].mentions}
    called |= {parameter.string_value for parameter in draft.config.parameters.values()}
    return sorted(called & set(others))


def _callees_first(models: Mapping[str, ResolvedModel]) -> list[ResolvedModel]:
    """Members always come before their ensembles. A guessed BLS call is ignored if it would close a cycle."""
    ordered: dict[str, ResolvedModel] = {}
    while waiting := [model for name, model in models.items() if name not in ordered]:
        free = [model for model in waiting if ordered.keys() >= set(model.calls)]
        free = free or [model for model in waiting if ordered.keys() >= set(model.members)][:1] or waiting
        ordered |= {model.name: model for model in free}
    return list(ordered.values())
