"""Turns the Deployment's model repositories into source URIs."""

import re
from dataclasses import dataclass, field

from triton_operator.api.base import Json
from triton_operator.cli.import_.mounted_models import MountedModels, find_mounted_models
from triton_operator.cli.import_.workload import POD, Workload, is_within, without

# Triton takes plain HTTP for an endpoint without a scheme.
_S3_ENDPOINT = re.compile(r"s3://(https?://)?([-.\w]+:[0-9]+)/(.+)")
_AZURE = re.compile(r"as://([^/.]+)[^/]*/([^?]+).*")
_BUCKET = re.compile(r"""\b(?:s3|gs)://[^\s'",]+""")


@dataclass
class Storage:
    """Where the new pods find the models, and what that takes out of the old pod."""

    uris: list[str | None] = field(default_factory=list)  # for each repository; None if the agent cannot reach it
    secrets: dict[str, str] = field(default_factory=dict)  # by the URI's scheme
    agent: Json = field(default_factory=dict)  # `env` and `envFrom` for the agent's container
    objects: list[Json] = field(default_factory=list)  # PersistentVolumes and their claims
    claims: dict[str, str] = field(default_factory=dict)  # the PVC that serves each repository's volume
    mounted: MountedModels = field(default_factory=MountedModels)
    replaced_volumes: set[str] = field(default_factory=set)  # those whose models come from elsewhere now
    keeps_old_paths: bool = False  # whether every local repository is still mounted where it was
    moved_variables: set[str] = field(default_factory=set)

    @property
    def all_claims(self) -> set[str]:
        """The PVCs that the operator mounts for the sources."""
        return {str(uri).split("/")[2] for uri in self.uris if str(uri).startswith("pvc://")} | self.mounted.claims

    def give_agent(self, entry: Json) -> None:
        self.agent["env"] = [*(each for each in self.agent.get("env", []) if each["name"] != entry["name"]), entry]


def locate(
    workload: Workload, repositories: list[str], uri: str | None, name: str, namespace: str | None, *, has_copy: bool
) -> Storage:
    """`uri` replaces the repositories. With a local copy, one that cannot be reached may still go inline."""
    storage = Storage(mounted=find_mounted_models(workload, repositories))
    for path in repositories:
        mounted = workload.mount_of(path)
        if uri:
            storage.replaced_volumes |= {mounted[0]["name"]} if mounted else set()
        elif "://" in path:
            storage.uris.append(_bucket(workload, storage, path))
        elif mounted and (found := _on_volume(workload, storage, *mounted, name, namespace)):
            storage.uris.append(found)
        else:
            storage.uris.append(None)
            storage.replaced_volumes |= {mounted[0]["name"]} if mounted else set()
            if not (storage.mounted.whole and any(is_within(m["mountPath"], path) for m in storage.mounted.mounts)):
                _explain_unreachable(workload, path, mounted[1] if mounted else None, has_copy=has_copy)
    if not repositories and not uri:
        report = workload.warn if has_copy else workload.error
        report(workload.at_container, "its command shows no --model-repository. Say where the models are with --uri.")
    storage.uris = storage.uris or [_bucket(workload, storage, uri.rstrip("/")) if uri else None]
    return storage


def _bucket(workload: Workload, storage: Storage, path: str) -> str:
    if match := _S3_ENDPOINT.fullmatch(path):
        setting, uri = {"name": "AWS_ENDPOINT_URL", "value": (match[1] or "http://") + match[2]}, f"s3://{match[3]}"
    elif match := _AZURE.fullmatch(path):
        setting, uri = {"name": "AZURE_STORAGE_ACCOUNT", "value": match[1]}, f"az://{match[2]}"
    else:
        return path
    if any(each["name"] == setting["name"] and each != setting for each in storage.agent.get("env", [])):
        fix = f"Give the models of {uri} a secretRef whose Secret sets {setting['name']} to {setting['value']}"
        workload.error(workload.at_container, f"the repositories are in different stores. {fix}.")
    else:
        storage.give_agent(setting)
    return uri


def _on_volume(
    workload: Workload, storage: Storage, mount: Json, volume: Json, inner: str, name: str, namespace: str | None
) -> str | None:
    if "subPathExpr" in mount or not volume.keys() & {"persistentVolumeClaim", "nfs", "hostPath"}:
        return None
    claim = volume.get("persistentVolumeClaim", {}).get("claimName") or f"{name}-{volume['name']}"
    if "persistentVolumeClaim" not in volume and volume["name"] not in storage.claims:
        storage.objects += _claim_for(volume, claim, namespace)
        cause = "the agent reads volumes only through a PVC, so the output has a PersistentVolume and the PVC"
        at = (*POD, "volumes", workload.pod["volumes"].index(volume))
        workload.warn(at, f"{cause} {claim} for this one. Creating a PersistentVolume may take an administrator.")
    storage.claims[volume["name"]] = claim
    return f"pvc://{claim}/{inner}".rstrip("/")


def _claim_for(volume: Json, claim: str, namespace: str | None) -> list[Json]:
    """The two are bound to each other, and deleting them leaves the files. Nothing enforces their size."""
    name, size = "-".join(filter(None, (namespace, claim))), {"storage": "1Gi"}
    metadata = {"name": claim} | ({"namespace": namespace} if namespace else {})
    shared = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    persistent = shared | {"capacity": size, "persistentVolumeReclaimPolicy": "Retain"} | without(volume, "name")
    return [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": name},
            "spec": persistent | ({"claimRef": metadata} if namespace else {}),
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": metadata,
            "spec": shared | {"resources": {"requests": size}, "volumeName": name},
        },
    ]


def _explain_unreachable(workload: Workload, path: str, volume: Json | None, *, has_copy: bool) -> None:
    where, hint = "in the image", ""
    if volume:
        where = f"on the {next(iter(without(volume, 'name')), 'emptyDir')} volume {volume['name']}"
    commands = [workload.container, *(container for _, container in workload.other_containers())]
    texts = [f"{each.get('command')} {each.get('args')} {each.get('env')}" for each in commands]
    if named := _BUCKET.search(" ".join(texts)):
        hint = f" The pod names {named[0]}."
    cause = f"the repository {path} is {where}, where the agent cannot read it"
    if has_copy:
        workload.warn(workload.at_container, f"{cause}, so its files go inline. To use a store, pass --uri.{hint}")
    else:
        workload.error(workload.at_container, f"{cause}. Pass --uri with a bucket or a PVC that has it.{hint}")


def fillers(workload: Workload, storage: Storage) -> list[Json]:
    """The other containers that may write to a repository's volume, which is how they would supply its models."""
    secrets = {each["name"] for each in workload.pod.get("volumes", []) if "secret" in each}
    volumes = (storage.replaced_volumes | storage.claims.keys()) - secrets
    return [
        container
        for _, container in workload.other_containers()
        if any(each["name"] in volumes and not each.get("readOnly") for each in container.get("volumeMounts", []))
    ]
