"""Carries over what is mounted inside a repository: a model from a PVC of its own, or files from a ConfigMap."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field

from triton_operator.api.base import Json
from triton_operator.cli.import_.workload import Workload, is_within, without
from triton_operator.protocol.contents import CONFIG


@dataclass
class MountedModels:
    """What the mounts add to each model's spec."""

    specs: Json = field(default_factory=dict)
    whole: set[str] = field(default_factory=set)  # the models whose own folder is in a mount
    mounts: list[Json] = field(default_factory=list)
    claims: set[str] = field(default_factory=set)

    def over(self, models: Json) -> Json:
        """A mount hides what the repository has at its path."""
        return {name: _over(model, self.specs.get(name, {}), name in self.whole) for name, model in models.items()}


def find_mounted_models(workload: Workload, repositories: list[str]) -> MountedModels:
    found = MountedModels()
    volumes = {each["name"]: each for each in workload.pod.get("volumes", [])}
    for index, mount in enumerate(workload.container.get("volumeMounts", [])):
        volume = volumes.get(mount["name"], {})
        repository = next((each for each in repositories if is_within(mount["mountPath"], each)), None)
        below = mount["mountPath"].removeprefix(repository or "").strip("/")
        if repository is None or not (below or "configMap" in volume):
            continue
        found.mounts.append(mount)
        files = dict(_files(workload, mount, volume, below))
        if not files:
            cause = f"{mount['mountPath']} is in the repository, but on no PVC and in no ConfigMap that was found"
            at = (*workload.at_container, "volumeMounts", index)
            workload.error(at, f"{cause}. Give its model a source or files for it.")
        for path, file in files.items():
            name, _, inner = path.partition("/")
            spec = found.specs.setdefault(name, {})
            spec |= {"files": spec.get("files", {}) | {inner: file}} if inner else {"source": file}
            found.whole |= set() if "/" in below else {name}
        found.claims |= {volume["persistentVolumeClaim"]["claimName"]} if "persistentVolumeClaim" in volume else set()
    return found


def _files(workload: Workload, mount: Json, volume: Json, below: str) -> Iterator[tuple[str, Json]]:
    """Each path in the repository that the mount fills, with its entry for `files`."""
    sub_path = mount.get("subPath", "").strip("/")
    if "subPathExpr" in mount:
        return
    if "persistentVolumeClaim" in volume:
        yield below, {"uri": f"pvc://{volume['persistentVolumeClaim']['claimName']}/{sub_path}".rstrip("/")}
    source = volume.get("configMap", {})
    texts = workload.config_map(source.get("name"))
    for item in source.get("items") or [{"key": key, "path": key} for key in texts]:
        path = posixpath.join(below, item["path"].removeprefix(sub_path).lstrip("/")).rstrip("/")
        if item["key"] in texts and "/" in path and (not sub_path or is_within(item["path"], sub_path)):
            yield path, {"inline": texts[item["key"]]}


def _over(model: Json, mounted: Json, is_whole: bool) -> Json:
    files = mounted.get("files", {})
    if is_whole:
        model = without(model, "source", "files")
    if CONFIG in files:
        model = without(model, "config", "configPbtxt")
    return model | mounted | ({"files": model.get("files", {}) | files} if files else {})
