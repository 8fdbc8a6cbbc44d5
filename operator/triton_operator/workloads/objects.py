"""The objects that a resource owns."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.base import Json, digest
from triton_operator.api.resource import InferenceModel, Metadata
from triton_operator.protocol.manifest import AGENT_KEY, CONTROL_KEY, QUERIES_KEY
from triton_operator.workloads.merge import merge
from triton_operator.workloads.template import PORTS, PodTemplate

APP_PROTOCOLS = {"http": "http", "grpc": "kubernetes.io/h2c", "metrics": "http"}


@dataclass(frozen=True)
class DeploymentParams:
    """What a rollout asks of the Deployment."""

    template: PodTemplate
    serving: bool = True  # if not, there is nothing to protect, and old pods must not keep GPUs from new ones
    extra: int = 0


def owned(owner: Metadata, owner_kind: str, api_version: str, kind: str, name: str, **fields: object) -> Json:
    metadata: Json = {"name": name, "labels": {names.NAME: owner.name, names.MANAGED_BY: names.MANAGER}}
    if owner.namespace:
        metadata["namespace"] = owner.namespace
    if owner.uid:
        reference = {"apiVersion": names.API_VERSION, "kind": owner_kind, "name": owner.name, "uid": owner.uid}
        metadata["ownerReferences"] = [reference | {"controller": True}]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _owned(resource: InferenceModel, api_version: str, kind: str, name: str, **fields: object) -> Json:
    return owned(resource.metadata, names.KIND, api_version, kind, name, **fields)


def selector(resource: InferenceModel) -> dict[str, str]:
    return {names.NAME: resource.metadata.name}


def deployment(resource: InferenceModel, pods: DeploymentParams, key: str | None) -> Json:
    rollout = resource.spec.rollout
    identity = {
        "labels": {names.OWNER: resource.original_uid or None},
        "annotations": {names.KEY_ID: digest(key) if key else None},
    }
    limits = {"maxSurge": rollout.max_surge, "maxUnavailable": rollout.max_unavailable if pods.serving else "100%"}
    spec = {
        "replicas": resource.spec.replicas + pods.extra,
        "selector": {"matchLabels": selector(resource)},
        "paused": False,
        "revisionHistoryLimit": 2,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": limits},
        "template": merge(pods.template.body, {"metadata": identity}),
    }
    return _owned(resource, "apps/v1", "Deployment", resource.metadata.name, spec=spec)


def service(resource: InferenceModel) -> Json:
    wanted = resource.spec.service
    ports = [
        {"name": name, "port": port, "targetPort": name, "appProtocol": APP_PROTOCOLS[name]}
        for name, port in PORTS.items()
    ]
    spec: Json = {
        "type": wanted.type,
        "selector": selector(resource),
        "sessionAffinity": wanted.session_affinity,
        "publishNotReadyAddresses": False,
        "ports": ports,
    } | ({"clusterIP": "None"} if wanted.headless else {})
    if wanted.load_balancer_source_ranges:
        spec["loadBalancerSourceRanges"] = wanted.load_balancer_source_ranges
    body = _owned(resource, "v1", "Service", resource.service_name, spec=spec)
    labels = wanted.labels | body["metadata"]["labels"]
    return merge(body, {"metadata": {"labels": labels, "annotations": wanted.annotations or None}})


def config_map(resource: InferenceModel, data: Mapping[str, str], secret_id: str = "") -> Json:
    body = _owned(resource, "v1", "ConfigMap", names.config_map(resource.metadata.name), data=dict(data))
    return merge(body, {"metadata": {"annotations": {names.SECRET_ID: secret_id} if secret_id else None}})


def secret(resource: InferenceModel, key: str, agent_key: str, queries: Mapping[str, str]) -> Json:
    texts = {CONTROL_KEY: key, AGENT_KEY: agent_key}
    texts |= {QUERIES_KEY: json.dumps(queries, sort_keys=True)} if queries else {}
    return _owned(resource, "v1", "Secret", names.control_secret(resource.metadata.name), **_secret_fields(texts))


def seed(namespace: str, value: str) -> Json:
    """It has no owner, since every resource in the namespace needs it."""
    metadata = {"namespace": namespace, "name": names.SEED, "labels": {names.MANAGED_BY: names.MANAGER}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **_secret_fields({CONTROL_KEY: value})}


def _secret_fields(texts: Mapping[str, str]) -> Json:
    data = {name: base64.b64encode(text.encode()).decode() for name, text in texts.items()}
    return {"type": names.SECRET_TYPE, "data": data}


def key_in(secret: Json | None) -> str:
    """Empty if the Secret is gone, or has no key that the operator could have made."""
    key = base64.b64decode((secret or {}).get("data", {}).get(CONTROL_KEY, ""))
    return key.decode() if key.isalnum() else ""


def disruption_budget(resource: InferenceModel) -> Json:
    """One pod at a time, which never blocks a node's drain, even with a single replica or a broken pod."""
    only_servers = {"matchExpressions": [{"key": names.SHADOW, "operator": "DoesNotExist"}]}
    spec = {
        "selector": {"matchLabels": selector(resource)} | (only_servers if resource.may_have_shadow_proxy else {}),
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return _owned(resource, "policy/v1", "PodDisruptionBudget", resource.metadata.name, spec=spec)


def controller_revision(resource: InferenceModel, data: Json, number: int, annotations: Mapping[str, str]) -> Json:
    name = names.controller_revision(resource.metadata.name, data["id"])
    body = _owned(resource, "apps/v1", "ControllerRevision", name, data=data, revision=number)
    return merge(body, {"metadata": {"annotations": dict(annotations)}})
