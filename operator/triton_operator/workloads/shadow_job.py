"""The Job of a resource's shadow proxy, and the Services in which that pod can stand in for a server.

The pod has the server pods' labels, so the same Services select it and the same NetworkPolicies apply to it.
"""

import math
from collections.abc import Mapping

from triton_operator.api import names
from triton_operator.api.base import Json, seconds
from triton_operator.api.resource import InferenceModel
from triton_operator.protocol import shadow as protocol
from triton_operator.workloads import flags, objects, resources, target_ports
from triton_operator.workloads.defaults import PodDefaults
from triton_operator.workloads.merge import merge
from triton_operator.workloads.template import PORTS, RESTRICTED, PodTemplate

RESTARTS = 2  # Each death of the proxy fails requests, so it is not started again without end.
LEAVE_WITHIN = 4  # seconds for a failed probe to reach the Service's proxies, before the drain
DNS_TTL = 30  # CoreDNS's default, for which a headless Service's clients may still find the pod

_PLATFORM = ("kubernetes.io/arch", "kubernetes.io/os")


def pod_labels(template: PodTemplate) -> dict[str, str]:
    labels = {key: value for key, value in template.body["metadata"]["labels"].items() if key != names.TEMPLATE}
    return labels | {names.SHADOW: "true", names.EXCLUDE_FROM_BACKUP: "true"}


def why_unsupported(service: Json, labels: Mapping[str, str]) -> str:
    """Kubernetes leaves a pod out of a named port that it lacks, but not out of a numbered one."""
    name, spec = service["metadata"]["name"], service["spec"]
    if not (spec.get("selector") and spec["selector"].items() <= labels.items()):
        return ""
    if spec.get("publishNotReadyAddresses"):
        return f"Service {name} has publishNotReadyAddresses, and would lead to the proxy before that is ready"
    for port in spec.get("ports", []):
        target = target_ports.target_of(port)
        if isinstance(target, int) and target_ports.served_by_ours(target) is None:
            return f"port {port['port']} of Service {name} would lead to the proxy. Give its targetPort as a name"
    return ""


def job(
    resource: InferenceModel, template: PodTemplate, defaults: PodDefaults, token_digest: str, attempt: str
) -> Json:
    server = template.body["spec"]
    linger = LEAVE_WITHIN + math.ceil(seconds(resource.spec.rollout.drain)) + DNS_TTL * resource.spec.service.headless
    near_servers = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": objects.selector(resource)},
    }
    proxy = _container(server, defaults, token_digest, linger)
    spec = {
        **{field: server[field] for field in ("securityContext", "imagePullSecrets", "tolerations") if field in server},
        "nodeSelector": {key: value for key, value in server.get("nodeSelector", {}).items() if key in _PLATFORM},
        "affinity": {
            "podAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": near_servers}]
            }
        },
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": linger + server.get("terminationGracePeriodSeconds", 30),
        "containers": [resources.with_defaults(proxy, defaults.shadow_resources, defaults.limit_ranges)],
    }
    job_spec = {"backoffLimit": RESTARTS, "template": {"metadata": {"labels": pod_labels(template)}, "spec": spec}}
    name = names.shadow_job(resource.metadata.name)
    body = objects.owned(resource.metadata, names.KIND, "batch/v1", "Job", name, spec=job_spec)
    metadata = {"labels": {names.EXCLUDE_FROM_BACKUP: "true"}, "annotations": {names.ATTEMPT: attempt}}
    return merge(body, {"metadata": metadata})


def _container(server: Json, defaults: PodDefaults, token_digest: str, linger: int) -> Json:
    arguments = next(each["args"] for each in server["containers"] if each["name"] == names.TRITON)
    age = flags.value_of("grpc-max-connection-age", arguments)
    as_the_servers = [f"--connection-age-ms={age}"] * bool(age) + ["--no-http"] * (not flags.serves_http(arguments))
    return {
        "name": "shadow",
        "image": defaults.agent_image,
        "imagePullPolicy": defaults.pull_policy,
        "command": ["triton-operator", "shadow"],
        "args": [f"--token-digest={token_digest}", f"--linger={linger}", *as_the_servers],
        "env": [{"name": "OPENBLAS_NUM_THREADS", "value": "1"}],  # numpy would start one for each of the node's cores
        "ports": [{"name": name, "containerPort": PORTS[name]} for name in ("http", "grpc")],
        "readinessProbe": {
            "httpGet": {"path": protocol.READY_PATH, "port": protocol.PORT},
            "periodSeconds": 1,
            "failureThreshold": 1,
        },
        "securityContext": RESTRICTED,
    }


def arguments_of(job: Json) -> list[str]:
    return list(job["spec"]["template"]["spec"]["containers"][0]["args"])
