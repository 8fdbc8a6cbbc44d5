"""The activator's objects in the operator's own namespace: its replicas, its key and its NetworkPolicies.

The chart's Deployment leaves `replicas` out, as under a HorizontalPodAutoscaler, so no upgrade undoes a scaling.
"""

import secrets

from triton_operator.api import names
from triton_operator.api.base import Json, digest
from triton_operator.controller.context import ActivatorSettings
from triton_operator.kube.client import ApiError, KubeClient
from triton_operator.kube.kinds import DEPLOYMENT, NETWORK_POLICY, POD, SECRET, Selector
from triton_operator.protocol.activator import METRICS_PORT, PORT
from triton_operator.rollout import pod_status
from triton_operator.workloads import objects
from triton_operator.workloads.activation import Endpoint
from triton_operator.workloads.merge import merge


class ActivatorDeployment:
    """Every method raises ApiError. `scale` comes first, since it finds the Deployment that owns the other objects."""

    def __init__(self, client: KubeClient, settings: ActivatorSettings) -> None:
        self._client, (self._namespace, self._name, self._replicas) = client, settings
        self._selector = Selector(f"{names.ACTIVATOR}={self._name}")
        self._uid = self.key = ""
        self._new_key = secrets.token_hex(32)  # for when there is none
        self._policies: dict[str, Json] = {}  # their metadata, by their names

    async def scale(self, *, is_needed: bool) -> None:
        """Before any pod starts, it gets a key, and a policy that closes every route's port."""
        if (deployment := await self._client.get(DEPLOYMENT, self._namespace, self._name)) is None:
            raise ApiError(404, f"there is no Deployment {self._name}")
        self._uid = deployment["metadata"]["uid"]
        if is_needed:
            pages = self._client.list_pages(NETWORK_POLICY, self._namespace, self._selector, metadata_only=True)
            self._policies = {each["metadata"]["name"]: each["metadata"] async for page, _ in pages for each in page}
            await self._apply_policy(self._name, [{"ports": [{"port": PORT}, {"port": METRICS_PORT}]}])
            await self._ensure_key()
        if deployment["spec"]["replicas"] != (replicas := self._replicas if is_needed else 0):
            await self._client.overwrite(DEPLOYMENT, deployment, {"/spec/replicas": replicas})

    async def pods(self) -> dict[str, Endpoint]:
        """Those that are running, by their uids. One that is stopping still needs to hear of new server pods."""
        return {
            pod["metadata"]["uid"]: Endpoint(tuple(each["ip"] for each in addresses), pod["spec"]["nodeName"])
            async for page, _ in self._client.list_pages(POD, self._namespace, self._selector)
            for pod in page
            if (addresses := pod["status"].get("podIPs")) and pod["status"]["phase"] == "Running"
            if not pod_status.is_on_lost_node(pod)
        }

    async def admit(self, port: int, rules: list[Json]) -> None:
        """This does nothing before `scale` has succeeded."""
        if self.key:
            await self._apply_policy(f"{self._name}-{port}", rules)

    def has_policy(self, port: int) -> bool:
        return bool(self.key) and f"{self._name}-{port}" in self._policies

    async def keep_only(self, ports: set[int]) -> None:
        for name in self._policies.keys() - {self._name, *(f"{self._name}-{port}" for port in ports)}:
            await self._client.delete(NETWORK_POLICY, {"metadata": self._policies[name]})
            self._policies.pop(name, None)

    async def _ensure_key(self) -> None:
        """Running activators keep their key. So a deleted one is restored from memory, or else they are replaced."""
        if (secret := await self._client.get(SECRET, self._namespace, self._name)) is None:
            if not self.key and await self.pods():
                template = {"metadata": {"annotations": {names.KEY_ID: digest(self._new_key)}}}
                metadata = {"namespace": self._namespace, "name": self._name}
                await self._client.patch(DEPLOYMENT, {"metadata": metadata, "spec": {"template": template}})
            wanted = objects.seed(self._namespace, self.key or self._new_key)
            secret = await self._client.create(SECRET, merge(wanted, {"metadata": self._metadata(self._name)}))
        self.key = objects.key_in(secret)

    async def _apply_policy(self, name: str, rules: list[Json]) -> None:
        spec = {
            "podSelector": {"matchLabels": {names.ACTIVATOR: self._name}},
            "policyTypes": ["Ingress"],
            "ingress": rules,
        }
        if self._policies.get(name, {}).get("annotations", {}).get(names.APPLIED) != digest(spec):
            metadata = self._metadata(name) | {"annotations": {names.APPLIED: digest(spec)}}
            body = {"apiVersion": NETWORK_POLICY.api_version, "kind": NETWORK_POLICY.name, "metadata": metadata}
            self._policies[name] = (await self._client.apply(NETWORK_POLICY, body | {"spec": spec}))["metadata"]

    def _metadata(self, name: str) -> Json:
        owner = {"apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.name, "name": self._name, "uid": self._uid}
        labels = {names.ACTIVATOR: self._name, names.MANAGED_BY: names.MANAGER}
        return {"namespace": self._namespace, "name": name, "labels": labels, "ownerReferences": [owner]}
