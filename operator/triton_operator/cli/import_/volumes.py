"""Fits the Deployment's volumes around those that the operator's pod has of its own."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.server import ServerSpec
from triton_operator.cli.import_.storage import Storage
from triton_operator.cli.import_.workload import POD, Workload, is_within, name_of, without
from triton_operator.modelconfig import FieldPath
from triton_operator.workloads.resources import amount_of
from triton_operator.workloads.template import OWN_FOLDERS, OWN_VOLUMES, PVC, Mount

_SHM = "/dev/shm"
_MODELS = f"/{names.MODELS}"
_TAKEN = (*OWN_VOLUMES, "shm", "tmp", "home")


@dataclass
class Volumes:
    """The volumes that are carried over, and how the containers must mount them."""

    shm_size: str | None = None
    triton_mounts: list[Json] = field(default_factory=list)
    kept: list[Json] = field(default_factory=list)
    new_names: dict[str, str] = field(default_factory=dict)

    def renamed(self, mounts: list[Json]) -> list[Json]:
        return [each | {"name": self.new_names.get(each["name"], each["name"])} for each in mounts]


def carry_volumes(workload: Workload, storage: Storage, repositories: list[str], others: list[Json]) -> Volumes:
    """`others` are the sidecars and init containers that stay."""
    given = {each["name"]: each for each in workload.pod.get("volumes", [])}
    claims = {name: each.get("persistentVolumeClaim", {}).get("claimName") for name, each in given.items()}
    claims |= storage.claims
    # A pod that has one PVC in two volumes may never start, so these mounts share the operator's volume.
    shared = {name: Mount(PVC, claim).volume["name"] for name, claim in claims.items() if claim in storage.all_claims}
    volumes = Volumes(new_names={name: f"{name}-imported" for name in given if name in _TAKEN} | shared)
    of_repositories = [mounted[0] for mounted in map(workload.mount_of, repositories) if mounted]
    used = [mount for container in others for mount in container.get("volumeMounts", [])]

    for index, mount in enumerate(workload.container.get("volumeMounts", [])):
        at, name, path = (*workload.at_container, "volumeMounts", index), mount["name"], mount["mountPath"].rstrip("/")
        volume = given.get(name, {})
        is_models = mount in of_repositories or mount in storage.mounted.mounts
        if path == _SHM:
            volumes.shm_size = _shm_size(workload, volume, at)
            volumes.new_names[name] = "shm"
        elif is_models and repositories == [_MODELS] and is_within(path, _MODELS):
            continue  # Its models are where they were.
        elif mount in storage.mounted.mounts or (is_models and name in storage.replaced_volumes):
            workload.warn(at, f"{path} is not mounted, since the agent fetches the models. {_new_place(storage, name)}")
        elif name in storage.replaced_volumes and "secret" in volume:
            workload.warn(at, f"only the agent mounts this Secret now. If Triton needs {path}, add it to podTemplate.")
        elif any(is_within(path, own) or is_within(own, path) for own in OWN_FOLDERS):
            workload.warn(at, f"it is left out, because the operator uses {path}. {_new_place(storage, name)}")
        elif is_models:
            volumes.triton_mounts.append(mount | {"readOnly": True})
            fix = "Remove this mount if no model opens a file by that path"
            workload.warn(at, f"{path} stays mounted, read-only, but its files are part of no revision. {fix}.")
        elif path != "/tmp" or volume.get("emptyDir") != {} or any(each["name"] == name for each in used):
            volumes.triton_mounts.append(mount | {"mountPath": path})

    local, paths = [each for each in repositories if "://" not in each], [m["mountPath"] for m in volumes.triton_mounts]
    storage.keeps_old_paths = bool(local) and all(any(is_within(each, path) for path in paths) for each in local)
    volumes.kept = _kept(workload, volumes, used + volumes.triton_mounts, shared)
    volumes.triton_mounts = volumes.renamed(volumes.triton_mounts)
    in_use = {claims[each["name"]] for each in volumes.kept if claims.get(each["name"])}
    _report_access_modes(workload, storage.all_claims | in_use)
    return volumes


def _kept(workload: Workload, volumes: Volumes, used: list[Json], shared: Collection[str]) -> list[Json]:
    kept: dict[str, Json] = {}
    devices = [device for each in workload.pod["containers"] for device in each.get("volumeDevices", [])]
    reported = {each["name"] for each in workload.container.get("volumeMounts", [])}
    for index, volume in enumerate(workload.pod.get("volumes", [])):
        old = volume["name"]
        name, mounts = volumes.new_names.get(old, old), [each for each in (*used, *devices) if each["name"] == old]
        if old in shared:
            if not all(each.get("readOnly") for each in mounts):
                kept[name] = {"name": name, "persistentVolumeClaim": {"readOnly": False}}
        elif mounts and name != "shm":
            kept[name] = volume | {"name": name}
        elif not mounts and old not in reported:
            workload.warn((*POD, "volumes", index), f"{old} is left out, since no remaining container mounts it.")
    return list(kept.values())


def _report_access_modes(workload: Workload, claims: Collection[str]) -> None:
    """Old and new pods run side by side, and so do those of two revisions."""
    for claim in workload.all_of("PersistentVolumeClaim"):
        name, modes = name_of(claim), claim.get("spec", {}).get("accessModes")
        fix = "copy its files to a bucket or to a PVC that many nodes can mount"
        if name in claims and modes == ["ReadWriteOncePod"]:
            workload.error((), f"the PVC {name} is ReadWriteOncePod, so no second pod can start; {fix}.")
        elif name in claims and modes == ["ReadWriteOnce"]:
            cause = f"the PVC {name} is ReadWriteOnce, so a new pod can start only on the node that has it"
            workload.warn((), f"{cause}. Set a nodeSelector in server.podTemplate, or {fix}.")


def _new_place(storage: Storage, volume: str) -> str:
    whole = f", and the whole volume at {names.PVCS}/{storage.claims[volume]}" if volume in storage.claims else ""
    return f"Each model is at {_MODELS}/NAME{whole}. Change any code or config that relies on another path."


def _shm_size(workload: Workload, volume: Json, at: FieldPath) -> str | None:
    """Without a limit of its own, a volume in memory may take all of the container's."""
    limit = workload.container.get("resources", {}).get("limits", {}).get("memory")
    if "emptyDir" in volume and (size := amount_of(volume["emptyDir"].get("sizeLimit", limit))):
        mebibytes = math.ceil(size / 2**20)
        return f"{mebibytes}Mi" if mebibytes % 1024 else f"{mebibytes // 1024}Gi"
    kind, default = next(iter(without(volume, "name")), "emptyDir"), ServerSpec.model_fields["shm_size"].default
    cause = f"{_SHM} is the pod's own, of {default}, in place of this {kind} without a size"
    workload.warn(at, f"{cause}. Raise server.shmSize if that is too small.")
    return None
