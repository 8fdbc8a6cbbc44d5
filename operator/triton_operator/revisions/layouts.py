"""What a pod's disk holds for a revision: the revision itself, or that and some older versions."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import digest
from triton_operator.modelconfig import ModelConfig
from triton_operator.protocol.contents import CONFIG, SHARED, Recipe, text_key
from triton_operator.protocol.manifest import MANIFEST_KEY, Folder, Layout, Manifest, Part
from triton_operator.protocol.served import Served
from triton_operator.revisions.method import same_interface
from triton_operator.revisions.pinning import with_versions
from triton_operator.revisions.revision import Resolved, Revision

Extra = Mapping[str, Mapping[str, str]]  # model -> version -> part


@dataclass(frozen=True)
class Stage:
    """A layout, with the config texts that it refers to."""

    layout: Layout
    configs: Mapping[str, str]


Entry = tuple[Folder, str]


def entry(name: str, config: ModelConfig, parts: Mapping[str, str], text: str = "", *, stands_for: str = "") -> Entry:
    text = text or modelconfig.to_text(config)
    folder = Folder(
        name=name,
        config=text_key(text, f"{name}.{CONFIG}"),
        parts=dict(parts),
        marker=config.parameters[names.MARKER].string_value,
        instances=[max(group.count, 0) for group in config.instance_group],
        stands_for=stands_for,
    )
    return folder, text


def entry_of(model: Resolved) -> Entry:
    return entry(model.name, model.parsed, model.parts, model.config)


def entries_of(stage: Stage) -> list[Entry]:
    return [(folder, stage.configs[folder.config]) for folder in stage.layout.folders]


def staged(entries: Sequence[Entry], *, closed: bool = False) -> Stage:
    layout = Layout(folders=[folder for folder, _ in entries], closed=closed)
    return Stage(layout, {folder.config: text for folder, text in entries})


def stage_of(revision: Revision, replaced: Iterable[Revision] = ()) -> Stage:
    """The revision, and what it can keep of those that it has `replaced`, the latest of them last."""
    extra: dict[str, dict[str, str]] = {}
    for old in replaced:
        for name, parts in keepable(old, revision).items():
            extra.setdefault(name, {}).update(parts)
    return _widened(staged([entry_of(model) for model in revision.models]), extra)


def keepable(old: Revision, new: Revision) -> Extra:
    """Only lower versions: the highest ready one gets every request that names no version."""
    kept = {}
    for model in new.models:
        if (was := old.model(model.name)) and same_interface(was, model) and was.members == model.members == []:
            lower = [v for v in was.versions if v not in model.versions and v < max(model.versions)]
            kept[model.name] = {str(version): was.parts[str(version)] for version in lower}
    return {name: parts for name, parts in kept.items() if parts}


def bridge(goal: Stage, disk: Layout, served: Served) -> Stage:
    """The goal, with the versions that a serving ensemble still pins.

    Dropping a pinned version unloads the ensemble. So the member first serves both versions, then the
    ensemble moves, and then, since nothing pins the old version any more, the bridge is the goal itself.
    """
    extra: dict[str, dict[str, str]] = {}
    ready = [version for versions in served.models.values() for version in versions.values()]
    for member, number in {(m, n) for version in ready for m, pinned in version.pins.items() for n in pinned}:
        here = disk.folder(member)
        if here and number in here.versions and number in served.models.get(member, {}):
            extra.setdefault(member, {})[str(number)] = here.parts[str(number)]
    return _widened(goal, extra)


def _widened(stage: Stage, extra: Extra) -> Stage:
    def widen(folder: Folder, text: str) -> Entry:
        parts = {**extra.get(folder.name, {}), **folder.parts}
        if parts == folder.parts:
            return folder, text
        versions = (int(number) for number in parts if number != SHARED)
        return entry(folder.name, with_versions(modelconfig.parse(text), versions), parts)

    return staged([widen(*each) for each in entries_of(stage)], closed=stage.layout.closed) if extra else stage


def with_counts(stage: Stage, counts: Mapping[str, int]) -> Stage:
    """With at least so many instances in the first group of these models. Their markers stay, so nothing reloads."""

    def raised(folder: Folder, text: str) -> Entry:
        if counts.get(folder.name, 0) <= next(iter(folder.instances), 0):
            return folder, text
        config = modelconfig.parse(text)
        if config.HasField("ensemble_scheduling"):
            return folder, text
        (config.instance_group[0] if config.instance_group else config.instance_group.add()).count = counts[folder.name]
        return entry(folder.name, config, folder.parts)

    return staged([raised(*each) for each in entries_of(stage)], closed=stage.layout.closed) if counts else stage


def catalogue(stages: Iterable[Stage], revisions: Iterable[Revision]) -> tuple[Manifest, dict[str, str]]:
    """A manifest from which an agent can build any of the stages, and the texts that it refers to."""
    layouts = {}
    parts: dict[str, Part] = {}
    recipes: dict[str, Recipe] = {}
    texts: dict[str, str] = {}
    for stage in stages:
        layouts[stage.layout.id] = stage.layout
        texts.update(stage.configs)
    for revision in revisions:
        texts.update(revision.texts())
        for model in revision.models:
            for folder, part in model.parts.items():
                recipe = model.recipe.for_part(folder)
                recipes[key := digest(recipe.dump())] = recipe
                keys = dict.fromkeys([*(parts[part].recipes if part in parts else ()), key])
                parts[part] = Part(model=model.name, folder=folder, recipes=list(keys))
    return Manifest(layouts=layouts, parts=parts, recipes=recipes), texts


def config_map_data(manifest: Manifest, texts: Mapping[str, str]) -> dict[str, str]:
    return {MANIFEST_KEY: json.dumps(manifest.dump(), sort_keys=True, separators=(",", ":")), **texts}
