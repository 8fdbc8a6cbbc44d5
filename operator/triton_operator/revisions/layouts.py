"""The layout of /models for a revision: the revision itself, or that and some older versions."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import digest
from triton_operator.modelconfig import ModelConfig
from triton_operator.protocol.contents import CONFIG, SHARED, ArtifactSpec, text_key
from triton_operator.protocol.manifest import MANIFEST_KEY, Artifact, Layout, Manifest, ModelFolder
from triton_operator.protocol.server_state import ServerState, counts_of, removes_instances
from triton_operator.revisions.method import same_interface
from triton_operator.revisions.resolve import with_versions
from triton_operator.revisions.revision import ResolvedModel, Revision

_ExtraVersions = Mapping[str, Mapping[str, str]]  # model -> version -> artifact id


@dataclass(frozen=True)
class RenderedLayout:
    """A layout, with the config texts that it refers to."""

    layout: Layout
    configs: Mapping[str, str]


RenderedFolder = tuple[ModelFolder, str]


def render_folder(name: str, config: ModelConfig, artifacts: Mapping[str, str], text: str = "") -> RenderedFolder:
    text = text or modelconfig.to_text(config)
    folder = ModelFolder(
        name=name,
        config=text_key(text, f"{name}.{CONFIG}"),
        artifacts=dict(artifacts),
        marker=config.parameters[names.MARKER].string_value,
        instances=counts_of(config),
    )
    return folder, text


def folder_of(model: ResolvedModel) -> RenderedFolder:
    return render_folder(model.name, model.parsed, model.artifacts, model.config)


def folders_of(rendered: RenderedLayout) -> list[RenderedFolder]:
    return [(folder, rendered.configs[folder.config]) for folder in rendered.layout.folders]


def render(folders: Sequence[RenderedFolder], *, unready: bool = False) -> RenderedLayout:
    layout = Layout(folders=[folder for folder, _ in folders], unready=unready)
    return RenderedLayout(layout, {folder.config: text for folder, text in folders})


def layout_of(revision: Revision, replaced: Iterable[Revision] = ()) -> RenderedLayout:
    """The revision, and what it can keep of those that it has `replaced`, the latest of them last."""
    extra: dict[str, dict[str, str]] = {}
    for old in replaced:
        for name, artifacts in keepable_versions(old, revision).items():
            extra.setdefault(name, {}).update(artifacts)
    return _with_extra_versions(render([folder_of(model) for model in revision.models]), extra)


def keepable_versions(old: Revision, new: Revision) -> _ExtraVersions:
    """Only lower versions: the highest ready one gets every request that names no version."""
    kept = {}
    for model in new.models:
        if (was := old.model(model.name)) and same_interface(was, model) and was.members == model.members == []:
            lower = [v for v in was.versions if v not in model.versions and v < max(model.versions)]
            kept[model.name] = {str(version): was.artifacts[str(version)] for version in lower}
    return {name: artifacts for name, artifacts in kept.items() if artifacts}


def with_pinned_versions(desired: RenderedLayout, disk: Layout, served: ServerState) -> RenderedLayout:
    """Add to the desired layout the versions that a serving ensemble still pins.

    Dropping a pinned version unloads the ensemble. So the member first serves both versions, then the
    ensemble moves, and then, since nothing pins the old version any more, the member drops it.
    """
    extra: dict[str, dict[str, str]] = {}
    ready = [version for versions in served.models.values() for version in versions.values()]
    for member, number in {(m, n) for version in ready for m, pinned in version.pins.items() for n in pinned}:
        here = disk.folder(member)
        if here and number in here.versions and number in served.models.get(member, {}):
            extra.setdefault(member, {})[str(number)] = here.artifacts[str(number)]
    return _with_extra_versions(desired, extra)


def with_streams_kept(desired: RenderedLayout, disk: Layout, served: ServerState) -> RenderedLayout:
    """Reload each decoupled model that would otherwise lose instances in place.

    Triton ends a removed instance's open streams with no error, but it keeps a replaced copy of a model until its
    streams are finished. So the model is first loaded under another marker, and then again under its own.
    """

    def reloaded(folder: ModelFolder, text: str) -> RenderedFolder:
        updated = [each for n, each in served.models.get(folder.name, {}).items() if n in folder.versions]
        cuts = any(
            each.decoupled and each.marker == folder.marker and removes_instances(each.instances, folder.instances)
            for each in updated
        )
        if not cuts or folder.id in (each.id for each in disk.folders):
            return folder, text
        config = modelconfig.parse(text)
        config.parameters[names.MARKER].string_value += names.RELOADED
        return render_folder(folder.name, config, folder.artifacts)

    streams = any(each.decoupled for versions in served.models.values() for each in versions.values())
    return _with_each_folder(desired, reloaded) if streams else desired


def without_warmups(rendered: RenderedLayout, models: Collection[str]) -> RenderedLayout:
    def stripped(folder: ModelFolder, text: str) -> RenderedFolder:
        if folder.name not in models:
            return folder, text
        config = modelconfig.parse(text)
        config.ClearField("model_warmup")
        return render_folder(folder.name, config, folder.artifacts)

    return _with_each_folder(rendered, stripped) if models else rendered


def _with_extra_versions(rendered: RenderedLayout, extra: _ExtraVersions) -> RenderedLayout:
    def with_extra(folder: ModelFolder, text: str) -> RenderedFolder:
        artifacts = {**extra.get(folder.name, {}), **folder.artifacts}
        if artifacts == folder.artifacts:
            return folder, text
        versions = (int(number) for number in artifacts if number != SHARED)
        return render_folder(folder.name, with_versions(modelconfig.parse(text), versions), artifacts)

    return _with_each_folder(rendered, with_extra) if extra else rendered


def _with_each_folder(rendered: RenderedLayout, change: Callable[[ModelFolder, str], RenderedFolder]) -> RenderedLayout:
    return render([change(*each) for each in folders_of(rendered)], unready=rendered.layout.unready)


def with_counts(rendered: RenderedLayout, counts: Mapping[str, int]) -> RenderedLayout:
    """Raise the first instance group of these models to these counts. Their markers stay, so nothing reloads."""

    def raised(folder: ModelFolder, text: str) -> RenderedFolder:
        if counts.get(folder.name, 0) <= next(iter(folder.instances), 0):
            return folder, text
        config = modelconfig.parse(text)
        if config.HasField("ensemble_scheduling"):
            return folder, text
        (config.instance_group[0] if config.instance_group else config.instance_group.add()).count = counts[folder.name]
        return render_folder(folder.name, config, folder.artifacts)

    return _with_each_folder(rendered, raised) if counts else rendered


def build_manifest(
    rendered_layouts: Iterable[RenderedLayout], revisions: Iterable[Revision]
) -> tuple[Manifest, dict[str, str]]:
    """A manifest from which an agent can build any of the layouts, and the texts that it refers to."""
    layouts = {}
    artifacts: dict[str, Artifact] = {}
    artifact_specs: dict[str, ArtifactSpec] = {}
    texts: dict[str, str] = {}
    for rendered in rendered_layouts:
        layouts[rendered.layout.id] = rendered.layout
        texts.update(rendered.configs)
    for revision in revisions:
        texts.update(revision.texts())
        for model in revision.models:
            for folder, artifact in model.artifacts.items():
                artifact_spec = model.artifact_spec.for_artifact(folder)
                artifact_specs[key := digest(artifact_spec.dump())] = artifact_spec
                keys = dict.fromkeys([*(artifacts[artifact].artifact_specs if artifact in artifacts else ()), key])
                artifacts[artifact] = Artifact(model=model.name, folder=folder, artifact_specs=list(keys))
    return Manifest(layouts=layouts, artifacts=artifacts, artifact_specs=artifact_specs), texts


def config_map_data(manifest: Manifest, texts: Mapping[str, str]) -> dict[str, str]:
    return {MANIFEST_KEY: json.dumps(manifest.dump(), sort_keys=True, separators=(",", ":")), **texts}


def startup_config_map(revision: Revision, **more: object) -> dict[str, str]:
    """The ConfigMap's data for pods that start on this revision, and know of no other. `more` goes in the manifest."""
    rendered = layout_of(revision)
    manifest, texts = build_manifest([rendered], [revision])
    return config_map_data(manifest.replace(start={revision.template.id: rendered.layout.id}, **more), texts)
