"""Turns the Deployment's pod template into `spec.server`. A field that nothing here names is carried over as it is."""

import re
from collections.abc import Mapping
from typing import Any

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli.import_.command_line import CommandLine, readable
from triton_operator.cli.import_.server_flags import ServerFlags
from triton_operator.cli.import_.shell import UNKNOWN
from triton_operator.cli.import_.storage import Storage, fillers
from triton_operator.cli.import_.volumes import Volumes, carry_volumes
from triton_operator.cli.import_.workload import (
    POD,
    TEMPLATE,
    Workload,
    is_within,
    keys_of,
    matches,
    non_empty,
    without,
)
from triton_operator.modelconfig import FieldPath
from triton_operator.workloads import flags
from triton_operator.workloads.template import PORTS, TRITON_UID

# What the API server fills in.
_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
_LEFT_OUT = {
    "hostNetwork": "old and new pods would need the same ports. Reach the pods through a Service",
    "readinessGates": "traffic moves only to ready pods. If a load balancer sets the gate, add it again after the move",
}
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_CONVERTED = ("name", "image", "command", "args", "env", "resources", "ports", "volumeMounts", "workingDir", *_PROBES)
_ANNOTATIONS_OF_KUBECTL = ("kubectl.kubernetes.io/restartedAt", "kubectl.kubernetes.io/default-container")
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"
_OWN_PORTS = (*PORTS.values(), names.AGENT_PORT)
_USER = ("runAsUser", "runAsGroup")


def server_spec(workload: Workload, line: CommandLine, read: ServerFlags, storage: Storage, name: str) -> Json:
    """All but the image, the drain and the grace period."""
    others = _other_containers(workload, storage)
    volumes = carry_volumes(workload, storage, read.repositories, [container for _, container in others])
    new_names = {taken: f"{taken}-sidecar" for taken in (names.TRITON, names.AGENT)}
    new_names[workload.container["name"]] = names.TRITON

    def carried(kind: str) -> list[Json]:
        return [_sidecar(workload, at, each, volumes, new_names) for at, each in others if kind in at]

    triton = _triton(workload, line, read, volumes)
    pod = _pod_fields(workload, name) | non_empty(
        securityContext=_pod_security(workload),
        initContainers=([{"name": names.AGENT} | storage.agent] if storage.agent else []) + carried("initContainers"),
        containers=([{"name": names.TRITON} | triton] if triton else []) + carried("containers"),
        volumes=volumes.kept,
    )
    server = non_empty(
        resources=workload.container.get("resources"),
        shmSize=volumes.shm_size,
        args=read.others,
        env=_env(workload, line, storage),
        podTemplate=non_empty(metadata=_metadata(workload, read, new_names), spec=pod),
    )
    _report_old_paths(workload, line, read, server, volumes)
    result: Json = _with_container_names(server, new_names)
    return result


def _report_old_paths(workload: Workload, line: CommandLine, read: ServerFlags, server: Json, volumes: Volumes) -> None:
    """Of a repository that is no longer mounted, the new pods have only the models' folders."""
    kept = [each["mountPath"] for each in volumes.triton_mounts]
    gone = [path for path in read.repositories if path.startswith("/") and not any(is_within(path, k) for k in kept)]
    settings = {each["name"]: each.get("value", "") for each in server.get("env", [])} | {"workingDir": line.folder}
    for name, value in [*settings.items(), *(each.partition("=")[::2] for each in read.others)]:
        parts = [part for part in re.split("[:,= ]", value) if part.rstrip("/") != f"/{names.MODELS}"]
        if used := [part for part in parts if any(is_within(part, path) for path in gone)]:
            fix = f"The new pods have only each model's folder, at /{names.MODELS}/NAME, so check that path"
            workload.warn(workload.at_container, f"{name} names {used[0]}, in the repository. {fix}.")


def _without_defaults(body: Json) -> Json:
    return {key: value for key, value in body.items() if value not in (_DEFAULTS.get(key), {}, [])}


def _other_containers(workload: Workload, storage: Storage) -> list[tuple[FieldPath, Json]]:
    left_out, kept = fillers(workload, storage), []
    for at, container in workload.other_containers():
        if container in left_out:
            cause = "it may write to the model repository, and the agent fetches the models now"
            fix = "If it does other work, add it to server.podTemplate, or run it as a Job"
            workload.warn(at, f"{container['name']} is left out, because {cause}. {fix}.")
        else:
            kept.append((at, container))
    return kept


def _sidecar(
    workload: Workload, at: FieldPath, container: Json, volumes: Volumes, new_names: Mapping[str, str]
) -> Json:
    name, pod_security = container["name"], workload.pod.get("securityContext", {})
    overridden = [key for key in _USER if key in pod_security and key in workload.container.get("securityContext", {})]
    security = {key: pod_security[key] for key in overridden} | container.get("securityContext", {})
    if "runAsUser" not in security | pod_security:
        workload.warn(at, f"{name} runs as the pod's user, not as its image's. If it must, give it a runAsUser.")
    for port in container.get("ports", []):
        if (number := port["containerPort"]) in _OWN_PORTS:
            workload.error(at, f"{name} listens on port {number}, which Triton or the agent takes. Give it another.")
        if "hostPort" in port:
            workload.warn(at, f"{name} has a hostPort, so a new pod can start only on a node that has no other.")
    return _without_defaults(container) | non_empty(
        name=new_names.get(name),
        volumeMounts=volumes.renamed(container.get("volumeMounts", [])),
        securityContext=_allowing_root(security),
    )


def _triton(workload: Workload, line: CommandLine, read: ServerFlags, volumes: Volumes) -> Json:
    container, at = workload.container, workload.at_container
    if probes := [probe for probe in _PROBES if probe in container]:
        fix = "The agent answers the readiness probe, and restarts a Triton that hangs; see server.watchdog"
        workload.warn((*at, probes[0]), f"no probe is carried over ({', '.join(probes)}). {fix}.")
    security = without(container.get("securityContext", {}), *_USER)
    if security.get("privileged"):
        security["allowPrivilegeEscalation"] = True
    fields = without(_without_defaults(container), *_CONVERTED, "securityContext", "lifecycle", "restartPolicy")
    is_untagged = re.search(r"(:latest|(^|/)[^:/@]+)$", container["image"])
    if fields.get("imagePullPolicy") == ("Always" if is_untagged else "IfNotPresent"):
        del fields["imagePullPolicy"]
    return fields | non_empty(
        workingDir=line.folder,
        securityContext=security,
        lifecycle=without(container.get("lifecycle", {}), "preStop"),
        ports=_extra_ports(workload, read),
        volumeMounts=volumes.triton_mounts,
    )


def _extra_ports(workload: Workload, read: ServerFlags) -> list[Json]:
    extra = []
    for index, port in enumerate(workload.container.get("ports", [])):
        at = (*workload.at_container, "ports", index)
        if "hostPort" in port:
            workload.warn(at, "hostPort is left out, since the old pods have that port. Use a NodePort Service.")
        if port["containerPort"] in read.ports.values():
            continue
        if port["containerPort"] in _OWN_PORTS or port.get("name") in PORTS:
            workload.warn(at, "it is left out, since the operator's pod has a port of that name or number.")
        else:
            extra.append(without(port, "hostPort", "hostIP"))
    return extra


def _env(workload: Workload, line: CommandLine, storage: Storage) -> list[Json]:
    at, entries = (*workload.at_container, "env"), {}
    for entry in workload.container.get("env", []):
        entries[entry["name"]] = entry
    for name, value in line.exported.items():
        if UNKNOWN in value:
            cause = f"the script sets {name} to {readable(value)}, which only a running pod can work out"
            workload.error(at, f"{cause}. Look it up, and add it to server.env.")
        else:
            entries[name] = {"name": name, "value": flags.literal(value)}
    referred_to = {name for entry in entries.values() for name in re.findall(r"\$\((\w+)\)", entry.get("value", ""))}
    return [entry for name, entry in entries.items() if name not in storage.moved_variables - referred_to]


def _pod_security(workload: Workload) -> Json:
    """The agent reads the files that Triton used to, so Triton's user becomes the whole pod's."""
    own = workload.container.get("securityContext", {})
    security = workload.pod.get("securityContext", {}) | {key: own[key] for key in _USER if key in own}
    at = (*POD, "securityContext")
    if security.get("runAsUser") == 0:
        workload.warn(at, "the pods still run as root, but without capabilities. Remove runAsUser if they need not.")
    elif "runAsUser" not in security:
        fix = "That user must be able to read the models; to choose another, set runAsUser in server.podTemplate"
        workload.warn(at, f"the pods run as user {TRITON_UID}, and no longer as the image's. {fix}.")
    if "readOnlyRootFilesystem" not in own:
        fix = "If a model writes outside /tmp and $HOME, list that folder in server.writablePaths"
        workload.warn(at, f"Triton's root file system and /{names.MODELS} are read-only now. {fix}.")
    return _allowing_root(security)


def _allowing_root(security: Json) -> Json:
    return security | ({"runAsNonRoot": False} if security.get("runAsUser") == 0 else {})


def _pod_fields(workload: Workload, name: str) -> Json:
    converted = ("containers", "initContainers", "volumes", "securityContext", "terminationGracePeriodSeconds")
    pod = without(_without_defaults(workload.pod), *converted, "serviceAccount")
    if account := workload.pod.get("serviceAccountName") or workload.pod.get("serviceAccount"):
        pod["serviceAccountName"] = account
        if "automountServiceAccountToken" not in pod:
            fix = "Cloud identity needs none. If the pod calls the Kubernetes API, set automountServiceAccountToken"
            cause = f"{account} is kept, but its API token is not mounted"
            workload.warn((*POD, "serviceAccountName"), f"{cause}. {fix} in server.podTemplate.")
    for field, why in _LEFT_OUT.items():
        if pod.pop(field, None):
            workload.warn((*POD, field), f"it is left out, since {why}.")
    for field in pod.keys() & {"affinity", "topologySpreadConstraints"}:
        pod[field] = _selecting_new_pods(workload, pod[field], name)
    return pod


def _selecting_new_pods(workload: Workload, value: Any, name: str) -> Any:
    """A term that is about the Deployment's own pods becomes one about the resource's."""
    if isinstance(value, list):
        return [_selecting_new_pods(workload, item, name) for item in value]
    if not isinstance(value, dict):
        return value
    selector = value.get("labelSelector") if "topologyKey" in value else None
    if selector and keys_of(selector) & workload.selector_keys and matches(selector, workload.pod_labels):
        return value | {"labelSelector": {"matchLabels": {names.NAME: name}}}
    return {key: _selecting_new_pods(workload, item, name) for key, item in value.items()}


def _metadata(workload: Workload, read: ServerFlags, new_names: Mapping[str, str]) -> Json:
    if selected := ", ".join(key for key in workload.pod_labels if key in workload.selector_keys):
        cause = f"the new pods do not get {selected}, or they would be taken for the old ones"
        fix = f"Have any NetworkPolicy, monitor or dashboard that selects by them use {names.NAME} too"
        workload.warn((*TEMPLATE, "metadata", "labels"), f"{cause}. {fix}.")
    given = workload.deployment["spec"]["template"].get("metadata", {}).get("annotations", {})
    renamed = {_APPARMOR + old: _APPARMOR + new for old, new in new_names.items()}
    annotations = {renamed.get(key, key): value for key, value in without(given, *_ANNOTATIONS_OF_KUBECTL).items()}
    if annotations.get("prometheus.io/port") == str(read.ports["metrics"]):
        annotations["prometheus.io/port"] = str(names.METRICS_PORT)
    return non_empty(labels=without(workload.pod_labels, *workload.selector_keys), annotations=annotations)


def _with_container_names(value: Any, new_names: Mapping[str, str]) -> Any:
    """Variables and downward API volumes name the container whose resources they show."""
    if isinstance(value, list):
        return [_with_container_names(item, new_names) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {key: _with_container_names(item, new_names) for key, item in value.items()}
    if "resource" in value and str(value.get("containerName")) in new_names:
        renamed["containerName"] = new_names[value["containerName"]]
    return renamed
