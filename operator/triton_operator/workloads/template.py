"""The server pod: Triton, and the agent as a native sidecar.

A built template is stored in its revision and applied from there ever after. That is why an upgrade of the
operator, whose image and builder have changed, restarts no server.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from triton_operator.api import names
from triton_operator.api.base import SIZE, Json, Record, digest, seconds, size_in_bytes
from triton_operator.api.resource import Spec
from triton_operator.api.server import LIVE_SETTINGS, ServerSpec
from triton_operator.protocol.agent_status import READY_PATH
from triton_operator.protocol.locations import locations_of, uses_registry
from triton_operator.protocol.manifest import ASSIGNMENT_KEY, CONTROL_KEY, POD_UID_KEY, SECRET_KEYS
from triton_operator.workloads import flags, gpus, resources
from triton_operator.workloads.defaults import PodDefaults
from triton_operator.workloads.merge import merge
from triton_operator.workloads.start_script import POD_IP_VARIABLE, START_SCRIPT

PVC = "claim"  # stored in revisions and volume names
SECRET = "secret"
PORTS = {"http": names.HTTP_PORT, "grpc": names.GRPC_PORT, "metrics": names.METRICS_PORT}
OWN_VOLUMES = ("operator-data", "operator-manifest", "operator-start")
HOME = "/home/triton"
OWN_FOLDERS = (f"/{names.MODELS}", f"/{names.STORE}", names.START, names.PVCS, names.MANIFEST)
TRITON_UID = 1000  # `triton-server` in NVIDIA's images, which would otherwise run as root
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"

RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": True}


@dataclass(frozen=True, order=True)
class Mount:
    """A PVC or a Secret that a pod mounts."""

    kind: str
    name: str

    @property
    def volume(self) -> Json:
        if self.kind == PVC:
            return {"name": self.volume_name, "persistentVolumeClaim": {"claimName": self.name, "readOnly": True}}
        # Optional, so that the agent can say that it is missing.
        return {"name": self.volume_name, "secret": {"secretName": self.name, "optional": True}}

    @property
    def in_container(self) -> Json:
        folder = names.PVCS if self.kind == PVC else names.SECRETS
        return {"name": self.volume_name, "mountPath": f"{folder}/{self.name}", "readOnly": True}

    @property
    def volume_name(self) -> str:
        return f"{self.kind}-{digest(self.name)}"  # its name may be longer than a volume's, and have dots

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def mounts_of(spec: Spec) -> list[Mount]:
    locations = locations_of(spec.models.values())
    pvcs = {Mount(PVC, location.pvc) for location in locations if location.pvc}
    return sorted(pvcs | {Mount(SECRET, location.secret) for location in locations if location.secret})


class PodTemplate(Record):
    """A built pod template, with what is needed to tell whether a later spec can reuse it."""

    id: str  # pods carry it as a label
    shape: str  # a digest of the spec's pod settings and mounts
    mounts: list[str]  # PVCs and Secrets, as KIND/NAME
    flags: list[str]  # those that the models' configs need
    body: Json
    has_watchdog: bool | None = None  # An agent without one does not load models in order at a start either.
    reads_registries: bool | None = None  # An agent without this does not know oci://.
    reports_connections: bool | None = None  # Without this, an open stream cannot be seen, so the pods never sleep.
    redirects_calls: bool | None = None  # Without this, a hidden BLS model calls the serving models.

    @property
    def agent_image(self) -> str:
        return str(next(each for each in self.body["spec"]["initContainers"] if each["name"] == names.AGENT)["image"])

    def can_read(self, spec: Spec) -> bool:
        """Whether its pods can read the spec's sources."""
        return set(map(str, mounts_of(spec))) <= set(self.mounts) and self.knows_schemes_of(spec)

    def knows_schemes_of(self, spec: Spec) -> bool:
        return bool(self.reads_registries) or not uses_registry(spec.models.values())


def pod_settings(spec: Spec) -> Json:
    """What the spec says about the pods, apart from the mounts."""
    server = {key: value for key, value in spec.server.dump().items() if key not in LIVE_SETTINGS}
    return {"server": server, "drain": seconds(spec.rollout.drain)}


def shape_of(spec: Spec) -> str:
    return digest([pod_settings(spec), list(map(str, mounts_of(spec)))])


def build(name: str, spec: Spec, defaults: PodDefaults, needed_flags: Sequence[str], salt: str) -> PodTemplate:
    """`salt` makes a template differ from an otherwise equal one, which is how new pods are asked for."""
    server, mounts, drain = spec.server, mounts_of(spec), seconds(spec.rollout.drain)
    template_id = digest([shape_of(spec), needed_flags, salt])
    user = {} if defaults.openshift else {"runAsUser": TRITON_UID, "runAsGroup": TRITON_UID}
    volumes = _volumes(name, spec, mounts)
    pod = {
        "metadata": {"annotations": {"kubectl.kubernetes.io/default-container": names.TRITON}},
        "spec": {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": math.ceil(drain) + flags.exit_timeout(server.args) + 5,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}} | user,
            "affinity": _spread_over_nodes(name, template_id),
            "initContainers": [_agent(defaults, template_id, mounts, _storage_bytes(server), drain)],
            "containers": [_triton(name, spec, needed_flags, mounts)],
            "volumes": volumes,
        },
    }
    labels = {"metadata": {"labels": {names.NAME: name, names.TEMPLATE: template_id}}}
    pod = _with_cache(pod, server, defaults)
    body = with_evictable_volumes(merge(merge(pod, server.pod_template), labels), volumes)
    body = _with_default_env(with_agent_resources(body, defaults), defaults)
    return PodTemplate(
        id=template_id,
        shape=shape_of(spec),
        mounts=list(map(str, mounts)),
        flags=list(needed_flags),
        body=body,
        has_watchdog=True,
        reads_registries=True,
        reports_connections=True,
        redirects_calls=True,
    )


def with_evictable_volumes(template: Json, volumes: Sequence[Json]) -> Json:
    """The cluster autoscaler removes no node that has a pod with an emptyDir, unless the pod says that it may."""
    listed = str(template["metadata"].get("annotations", {}).get(SAFE_TO_EVICT, "")).split(",")
    evictable = dict.fromkeys([*listed, *(volume["name"] for volume in volumes if "emptyDir" in volume)])
    return merge(template, {"metadata": {"annotations": {SAFE_TO_EVICT: ",".join(filter(None, evictable))}}})


def with_agent_resources(template: Json, defaults: PodDefaults) -> Json:
    complete = partial(resources.with_defaults, defaults=defaults.agent_resources, limit_ranges=defaults.limit_ranges)
    return _with_container(template, "initContainers", names.AGENT, complete)


def _with_cache(template: Json, server: ServerSpec, defaults: PodDefaults) -> Json:
    """Only the agent mounts it. A PVC that is also a source stays one volume, as a kubelet may not mount it twice."""
    if not server.cache_claim:
        return template
    volume = Mount(PVC, server.cache_claim).volume_name
    limit = [f"--cache-bytes={size_in_bytes(server.cache_size)}"] if server.cache_size else []
    # Only root can write to a new disk. With this policy, the kubelet does not visit every file at every start.
    group = {"fsGroupChangePolicy": "OnRootMismatch"} | ({} if defaults.openshift else {"fsGroup": TRITON_UID})
    pod = {
        "securityContext": group,
        "initContainers": [{"name": names.AGENT, "volumeMounts": [{"name": volume, "mountPath": names.CACHE}]}],
        "volumes": [{"name": volume, "persistentVolumeClaim": {"claimName": server.cache_claim, "readOnly": False}}],
    }
    return _with_container(
        merge(template, {"spec": pod}),
        "initContainers",
        names.AGENT,
        lambda agent: agent | {"command": [*agent["command"], "--cache", *limit]},
    )


def _with_default_env(template: Json, defaults: PodDefaults) -> Json:
    """These come first, so that the user's variables can refer to them. One of the same name replaces its default."""
    # By default glibc raises this threshold as it goes, and then keeps the memory of each model that was unloaded.
    variables = {"HOME": HOME, "USER": "triton", "MALLOC_MMAP_THRESHOLD_": "131072"}
    if not gpus.may_have_gpu(template, defaults.limit_ranges):
        variables[gpus.VISIBLE_DEVICES] = gpus.NO_DEVICES

    def complete(triton: Json) -> Json:
        given = [each.get("name") for each in triton["env"]]
        missing = [{"name": name, "value": value} for name, value in variables.items() if name not in given]
        return triton | {"env": [*missing, *triton["env"]]}

    return _with_container(template, "containers", names.TRITON, complete)


def _with_container(template: Json, field: str, name: str, change: Callable[[Json], Json]) -> Json:
    containers = [change(each) if each.get("name") == name else each for each in template["spec"][field]]
    return template | {"spec": template["spec"] | {field: containers}}


def _spread_over_nodes(name: str, template_id: str) -> Json:
    """A topology spread constraint would turn off the scheduler's own, which also spread pods over zones.

    The pods of another template do not count, since they are about to be replaced.
    """
    siblings = {"matchLabels": {names.NAME: name, names.TEMPLATE: template_id}}
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": siblings}
    preferred = [{"weight": 100, "podAffinityTerm": term}]
    return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


def _writable_volumes(server: ServerSpec) -> dict[str, str]:
    """Their names, by their paths."""
    return {
        path: f"writable-{digest(path)}" for path in server.writable_paths if path not in ("/tmp", "/dev/shm", HOME)
    }


def _storage_bytes(server: ServerSpec) -> int | None:
    """Model files also count against the pod's ephemeral storage, as do its logs and /tmp."""
    limits = [size_in_bytes(server.storage_size)] if server.storage_size else []
    if re.fullmatch(SIZE, ephemeral := str(server.resources.limits.get("ephemeral-storage"))):
        limits.append(size_in_bytes(ephemeral) * 9 // 10)
    return min(limits, default=None)


def _own_field(path: str) -> Json:
    return {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}


def _agent(defaults: PodDefaults, template_id: str, mounts: list[Mount], storage: int | None, drain: float) -> Json:
    limit = [] if storage is None else [f"--storage-bytes={storage}"]
    return {
        "name": names.AGENT,
        "image": defaults.agent_image,
        "imagePullPolicy": defaults.pull_policy,
        "restartPolicy": "Always",
        "command": ["triton-operator", "agent", f"--template={template_id}", f"--drain={drain:g}", *limit],
        "env": [
            {"name": names.MEMORY_LIMIT_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}},
            {"name": POD_IP_VARIABLE, "valueFrom": _own_field("status.podIP")},
            {"name": "MALLOC_ARENA_MAX", "value": "1"},  # Otherwise each thread keeps the memory that it has freed.
        ],
        "securityContext": RESTRICTED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "operator-data", "mountPath": names.DATA},
            {"name": "operator-manifest", "mountPath": names.MANIFEST, "readOnly": True},
            {"name": "operator-start", "mountPath": names.START},
            *(mount.in_container for mount in mounts),
        ],
    }


def _triton(name: str, spec: Spec, needed_flags: Sequence[str], mounts: list[Mount]) -> Json:
    server, drain = spec.server, seconds(spec.rollout.drain)
    key = {"secretKeyRef": {"name": names.control_secret(name), "key": CONTROL_KEY}}
    container = {
        "name": names.TRITON,
        "image": server.image,
        "command": ["sh", "-c", START_SCRIPT, "tritonserver"],
        "args": flags.command_line(drain, needed_flags, server.args),
        "env": [
            {"name": flags.KEY_VARIABLE, "valueFrom": key},
            {"name": POD_IP_VARIABLE, "valueFrom": _own_field("status.podIP")},
        ],
        "ports": [{"name": port, "containerPort": number} for port, number in PORTS.items()],
        "readinessProbe": {
            "httpGet": {"path": READY_PATH, "port": names.AGENT_PORT},
            "periodSeconds": 1,
            "timeoutSeconds": 3,
            "failureThreshold": 5,  # outlasts a restart of the agent's process
        },
        "securityContext": RESTRICTED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            *(
                {"name": "operator-data", "subPath": folder, "mountPath": f"/{folder}", "readOnly": True}
                for folder in (names.MODELS, names.STORE)
            ),
            {"name": "operator-start", "mountPath": names.START},
            {"name": "shm", "mountPath": "/dev/shm"},
            {"name": "tmp", "mountPath": "/tmp"},
            {"name": "home", "mountPath": HOME},
            *({"name": volume, "mountPath": path} for path, volume in _writable_volumes(server).items()),
            *(mount.in_container for mount in mounts if mount.kind == PVC),
        ],
    }
    if drain:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": math.ceil(drain)}}}
    users = {"env": [variable.dump() for variable in server.env], "resources": server.resources.dump() or None}
    return merge(container, users)


def _volumes(name: str, spec: Spec, mounts: list[Mount]) -> list[Json]:
    storage = spec.server.storage_size
    fields = {ASSIGNMENT_KEY: f"metadata.annotations['{names.ASSIGNMENT}']", POD_UID_KEY: "metadata.uid"}
    secrets = [{"key": key, "path": key} for key in SECRET_KEYS]
    sources = [
        {"configMap": {"name": names.config_map(name)}},
        {"secret": {"name": names.control_secret(name), "items": secrets, "optional": True}},
        {"downwardAPI": {"items": [{"path": path} | _own_field(field) for path, field in fields.items()]}},
    ]
    return [
        {"name": "operator-data", "emptyDir": {"sizeLimit": storage} if storage else {}},
        {"name": "operator-manifest", "projected": {"sources": sources}},
        {"name": "operator-start", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": spec.server.shm_size}},
        {"name": "tmp", "emptyDir": {}},
        {"name": "home", "emptyDir": {}},
        *({"name": volume, "emptyDir": {}} for volume in _writable_volumes(spec.server).values()),
        *(mount.volume for mount in mounts),
    ]
