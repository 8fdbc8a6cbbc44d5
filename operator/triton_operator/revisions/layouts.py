"""What a pod's disk holds for a revision: the revision itself, or that and some older versions."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import digest
from triton_operator.modelconfig import ModelConfig
from triton_operator.protocol.contents import CONFIG, SHARED, ArtifactSpec, text_key
from triton_operator.protocol.manifest import MANIFEST_KEY, Artifact, Layout, Manifest, ModelFolder
from triton_operator.protocol.server_state import ServerState
from triton_operator.revisions.method import same_interface
from triton_operator.revisions.pinning import with_versions
from triton_operator.revisions.revision import ResolvedModel, Revision

Extra = Mapping[str, Mapping[str, str]]  # model -> version -> part


@dataclass(frozen=True)
class Stage:
    """A layout, with the config texts that it refers to."""

    layout: Layout
    configs: Mapping[str, str]


Entry = tuple[ModelFolder, str]


def entry(name: str, config: ModelConfig, artifacts: Mapping[str, str], text: str = "", *, trial_of: str = "") -> Entry:
    text = text or modelconfig.to_text(config)
    folder = ModelFolder(
        name=name,
        config=text_key(text, f"{name}.{CONFIG}"),
        artifacts=dict(artifacts),
        marker=config.parameters[names.MARKER].string_value,
        instances=[max(group.count, 0) for group in config.instance_group],
        trial_of=trial_of,
    )
    return folder, text


def entry_of(model: ResolvedModel) -> Entry:
    return entry(model.name, model.parsed, model.artifacts, model.config)


def entries_of(stage: Stage) -> list[Entry]:
    return [(folder, stage.configs[folder.config]) for folder in stage.layout.folders]


def staged(entries: Sequence[Entry], *, unready: bool = False) -> Stage:
    layout = Layout(folders=[folder for folder, _ in entries], unready=unready)
    return Stage(layout, {folder.config: text for folder, text in entries})


def stage_of(revision: Revision, replaced: Iterable[Revision] = ()) -> Stage:
    """The revision, and what it can keep of those that it has `replaced`, the latest of them last."""
    extra: dict[str, dict[str, str]] = {}
    for old in replaced:
        for name, artifacts in keepable(old, revision).items():
            extra.setdefault(name, {}).update(artifacts)
    return _widened(staged([entry_of(model) for model in revision.models]), extra)


def keepable(old: Revision, new: Revision) -> Extra:
    """Only lower versions: the highest ready one gets every request that names no version."""
    kept = {}
    for model in new.models:
        if (was := old.model(model.name)) and same_interface(was, model) and was.members == model.members == []:
            lower = [v for v in was.versions if v not in model.versions and v < max(model.versions)]
            kept[model.name] = {str(version): was.artifacts[str(version)] for version in lower}
    return {name: artifacts for name, artifacts in kept.items() if artifacts}


def bridge(goal: Stage, disk: Layout, served: ServerState) -> Stage:
    """The goal, with the versions that a serving ensemble still pins.

    Dropping a pinned version unloads the ensemble. So the member first serves both versions, then the
    ensemble moves, and then, since nothing pins the old version any more, the bridge is the goal itself.
    """
    extra: dict[str, dict[str, str]] = {}
    ready = [version for versions in served.models.values() for version in versions.values()]
    for member, number in {(m, n) for version in ready for m, pinned in version.pins.items() for n in pinned}:
        here = disk.folder(member)
        if here and number in here.versions and number in served.models.get(member, {}):
            extra.setdefault(member, {})[str(number)] = here.artifacts[str(number)]
    return _widened(goal, extra)


def _widened(stage: Stage, extra: Extra) -> Stage:
    def widen(folder: ModelFolder, text: str) -> Entry:
        artifacts = {**extra.get(folder.name, {}), **folder.artifacts}
        if artifacts == folder.artifacts:
            return folder, text
        versions = (int(number) for number in artifacts if number != SHARED)
        return entry(folder.name, with_versions(modelconfig.parse(text), versions), artifacts)

    return staged([widen(*each) for each in entries_of(stage)], unready=stage.layout.unready) if extra else stage


def with_counts(stage: Stage, counts: Mapping[str, int]) -> Stage:
    """With at least so many instances in the first group of these models. Their markers stay, so nothing reloads."""

    def raised(folder: ModelFolder, text: str) -> Entry:
        if counts.get(folder.name, 0) <= next(iter(folder.instances), 0):
            return folder, text
        config = modelconfig.parse(text)
        if config.HasField("ensemble_scheduling"):
            return folder, text
        (config.instance_group[0] if config.instance_group else config.instance_group.add()).count = counts[folder.name]
        return entry(folder.name, config, folder.artifacts)

    return staged([raised(*each) for each in entries_of(stage)], unready=stage.layout.unready) if counts else stage


def catalogue(stages: Iterable[Stage], revisions: Iterable[Revision]) -> tuple[Manifest, dict[str, str]]:
    """A manifest from which an agent can build any of the stages, and the texts that it refers to."""
    layouts = {}
    artifacts: dict[str, Artifact] = {}
    artifact_specs: dict[str, ArtifactSpec] = {}
    texts: dict[str, str] = {}
    for stage in stages:
        layouts[stage.layout.id] = stage.layout
        texts.update(stage.configs)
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
