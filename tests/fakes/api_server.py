"""A fake Kubernetes API server.

Tests and the other fakes call its methods. The operator sends it requests, which must also pass the chart's RBAC
rules and any injected faults. It does not validate objects against their schemas. A stored object is never changed
in place, so callers must not change one either.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml
from pydantic_core import from_json, to_json

from tests.fakes.patches import copy_of, json_patch, merge_patch, server_side_apply
from triton_operator.api.base import timestamp
from triton_operator.kube import kinds
from triton_operator.kube.client import Response

NAMESPACE = "default"
OPERATOR_NAMESPACE = "operator"
GARBAGE_COLLECTION_DELAY = 0.5

_KINDS = {kind.plural: kind for kind in vars(kinds).values() if isinstance(kind, kinds.Kind)}
_PATH = re.compile(r".*/namespaces/([^/]+)/([^/]+)/?([^/]*)/?([^/]*)")
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_IMMUTABLE = {
    kinds.SECRET: lambda body: body.get("type"),
    kinds.SERVICE: lambda body: body["spec"]["clusterIP"],
    kinds.CONTROLLER_REVISION: lambda body: body["data"],
}
_SET_BY_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp")


class StatusError(Exception):
    """An error response."""

    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Call:
    """A parsed request of the operator's. The verb is RBAC's, except that a server-side apply is "apply"."""

    verb: str
    kind: kinds.Kind
    namespace: str
    name: str
    subresource: str
    body: object
    query: dict

    @property
    def is_write(self):
        return self.verb not in ("get", "list")

    @staticmethod
    def parse(request):
        namespace, plural, name, subresource = _PATH.fullmatch(request.path).groups()
        verb = "apply" if "apply-patch" in request.headers.get("Content-Type", "") else _VERBS[request.method]
        body = from_json(request.body) if isinstance(request.body, bytes) else copy_of(request.body)
        verb = "list" if verb == "get" and not name else verb
        name = name or (body or {}).get("metadata", {}).get("name", "")
        return Call(verb, _KINDS[plural], namespace, name, subresource, body, dict(request.query))


@dataclass
class ApiFault:
    """An error with which the API server answers some of the operator's requests."""

    matches: Callable[[Call], bool]
    status: int
    message: str
    retry_after: int | None
    remaining: float

    def remove(self):
        self.remaining = 0


class FakeApiServer:
    """The stored objects, and the watches on them."""

    def __init__(self, clock):
        self._clock, self._version = clock, 0
        self._objects = {kind: {} for kind in _KINDS.values()}
        self._last_applied, self._faults = {}, []
        self.watchers = []  # Each is called with the kind, the old object or None, and the new object or None.
        self.logs = {}  # by pod name
        self.last_fault_at = -math.inf
        self.latency = 0  # for the operator's requests, in seconds
        self.watch_delay = 0  # for the operator's watches, in seconds

    def get(self, kind, name, namespace=NAMESPACE):
        return self._objects[kind].get((namespace, name))

    def list(self, kind, namespace=None):
        return [body for key, body in self._objects[kind].items() if namespace in (None, key[0])]

    def create(self, kind, body, *, dry_run=False):
        metadata = {"namespace": NAMESPACE} | body["metadata"]
        if self.get(kind, metadata.get("name"), metadata["namespace"]):
            raise StatusError(409, f'{kind.plural} "{metadata["name"]}" already exists')
        created = timestamp(self._clock.wall_time(), "seconds")
        metadata |= {"uid": f"uid-{self._version + 1}", "generation": 1, "creationTimestamp": created}
        body = _with_defaults(kind, {"apiVersion": kind.api_version, "kind": kind.name, **body, "metadata": metadata})
        return body if dry_run else self._store(kind, None, body)

    def update(self, kind, body):
        metadata = body["metadata"]
        old = self._require(kind, metadata["name"], metadata.get("namespace", NAMESPACE))
        for field in ("uid", "resourceVersion"):
            if metadata.get(field, old["metadata"][field]) != old["metadata"][field]:
                raise StatusError(409, f'Operation cannot be fulfilled on {kind.plural}: the "{field}" has changed')
        kept = {field: old["metadata"][field] for field in ("namespace", *_SET_BY_SERVER)}
        new = _with_defaults(kind, body | {"metadata": metadata | kept})
        if (immutable := _IMMUTABLE.get(kind)) and immutable(new) != immutable(old):
            raise StatusError(422, f'{kind.name} "{metadata["name"]}" is invalid: field is immutable')
        if old.get("immutable") and (new.get("data"), new.get("immutable")) != (old.get("data"), True):
            raise StatusError(422, f'{kind.name} "{metadata["name"]}" is invalid: it is immutable')
        if {"minAvailable", "maxUnavailable"} <= new.get("spec", {}).keys():
            raise StatusError(422, "minAvailable and maxUnavailable cannot be both set")
        if kind is kinds.CONFIG_MAP and sum(map(len, (new.get("data") or {}).values())) > 2**20:
            raise StatusError(422, "Too long: may not be more than 1048576 bytes")
        if new.get("spec") != old.get("spec"):
            new["metadata"]["generation"] += 1
        return old if new == old else self._store(kind, old, new)

    def patch(self, kind, name, patch, namespace=NAMESPACE):
        """A list is a JSON patch, and a dictionary is a merge patch."""
        combine = json_patch if isinstance(patch, list) else merge_patch
        return self.update(kind, combine(self._require(kind, name, namespace), patch))

    def apply(self, kind, body):
        key = kind, body["metadata"]["name"], body["metadata"]["namespace"]
        if live := self.get(*key):
            stored = self.update(kind, server_side_apply(live, self._last_applied.get(live["metadata"]["uid"]), body))
        elif "uid" in body["metadata"]:
            raise StatusError(409, "uid mismatch: no existing object was found")
        else:
            stored = self.create(kind, body)
        self._last_applied[stored["metadata"]["uid"]] = body
        return stored

    def delete(self, kind, name, namespace=NAMESPACE, *, uid=None, force=False):
        """A pod that is on a node is only marked, until its kubelet deletes it with `force`."""
        old = self._require(kind, name, namespace)
        if uid not in (None, old["metadata"]["uid"]):
            raise StatusError(409, "Precondition failed: UID in precondition does not match")
        if kind is kinds.POD and old.get("status", {}).get("podIP") and not force:
            grace = old["spec"].get("terminationGracePeriodSeconds", 30)
            deadline = timestamp(self._clock.wall_time() + grace, "seconds")
            marks = {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace}
            return self.update(kind, old | {"metadata": marks | old["metadata"]})
        del self._objects[kind][namespace, name]
        self._version += 1
        self._notify(kind, merge_patch(old, {"metadata": {"resourceVersion": str(self._version)}}), None)
        if kind is not kinds.POD:
            self._clock.call_later(GARBAGE_COLLECTION_DELAY, lambda: self._delete_dependents(old["metadata"]["uid"]))
        return {"kind": "Status", "status": "Success", "metadata": {}}

    def fail(self, kind=None, *, when=None, status=422, message="denied by a test", retry_after=None, times=None):
        """Answers with an error: writes of one kind, or without a kind, every request. Status 0 is no answer at all.

        `when` is given each Call, and narrows this further.
        """

        def matches(call):
            return (kind is None or (call.kind is kind and call.is_write)) and (when is None or when(call))

        self._faults.append(ApiFault(matches, status, message, retry_after, times or math.inf))
        return self._faults[-1]

    @property
    def has_faults(self):
        return any(fault.remaining for fault in self._faults)

    def handle(self, call):
        assert _is_allowed(call), f"the chart does not allow the operator to {call.verb} {call.kind.name} {call.name}"
        if fault := next((each for each in self._faults if each.remaining and each.matches(call)), None):
            fault.remaining, self.last_fault_at = fault.remaining - 1, self._clock.now
            headers = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
            return Response(fault.status, headers, to_json({"message": fault.message}))
        try:
            answer = self._execute(call)
        except StatusError as error:
            return Response(error.status, {}, to_json({"message": str(error)}))
        return Response(200, {}, answer.encode() if isinstance(answer, str) else to_json(answer))

    def _execute(self, call):
        kind, name, namespace = call.kind, call.name, call.namespace
        match call.verb, call.subresource:
            case "get", "":
                return self._require(kind, name, namespace)
            case "list", "":
                selector = call.query.get("labelSelector", "")
                items = [body for body in self.list(kind, namespace) if _is_selected(body, selector)]
                return {"metadata": {"resourceVersion": str(self._version)}, "items": items}
            case "get", "log":
                self._require(kind, name, namespace)
                return self.logs.get(name, "")
            case "create", "":
                return self.create(kind, call.body, dry_run=bool(call.query.get("dryRun")))
            case "update", "":
                return self.update(kind, call.body)
            case "apply", "":
                return self.apply(kind, call.body)
            case "patch", "":
                return self.patch(kind, name, call.body, namespace)
            case "patch", "status":
                old = self._require(kind, name, namespace)
                patched = json_patch(old, call.body)
                version = {"resourceVersion": patched["metadata"]["resourceVersion"]}
                return self.update(kind, old | {"metadata": old["metadata"] | version, "status": patched["status"]})
            case "delete", "":
                return self.delete(kind, name, namespace, uid=call.body["preconditions"]["uid"])
        raise NotImplementedError(call)

    def _require(self, kind, name, namespace):
        if (body := self.get(kind, name, namespace)) is None:
            raise StatusError(404, f'{kind.plural} "{name}" not found')
        return body

    def _store(self, kind, old, new):
        self._version += 1
        new["metadata"]["resourceVersion"] = str(self._version)
        self._objects[kind][new["metadata"]["namespace"], new["metadata"]["name"]] = new
        self._notify(kind, old, new)
        return new

    def _notify(self, kind, old, new):
        for watcher in list(self.watchers):
            watcher(kind, old, new)

    def _delete_dependents(self, uid):
        for kind in self._objects:
            for metadata in [body["metadata"] for body in self.list(kind)]:
                if any(owner["uid"] == uid for owner in metadata.get("ownerReferences", ())):
                    self.delete(kind, metadata["name"], metadata["namespace"])


def _is_selected(body, selector):
    labels, terms = body["metadata"].get("labels", {}), re.findall("([^,!=]+)(!?=)([^,]*)", selector)
    has_none = labels.keys().isdisjoint(re.findall("(?:^|,)!([^,]+)", selector))
    return has_none and all((labels.get(key) == value) == (operator == "=") for key, operator, value in terms)


def _with_defaults(kind, body):
    """The real server adds defaults and omits false values, so an object never comes back exactly as it was sent."""
    if kind not in (kinds.SERVICE, kinds.DEPLOYMENT):
        return body
    spec = {field: value for field, value in body.get("spec", {}).items() if value is not False}
    if kind is kinds.DEPLOYMENT:
        return body | {"spec": {"progressDeadlineSeconds": 600} | spec}
    ports = [{"protocol": "TCP"} | port for port in spec.get("ports", ())]
    return body | {"spec": {"clusterIP": "10.96.0.10"} | spec | {"ports": ports}}


@cache
def _rbac_rules(role):
    """The first list of rules in the chart's template, which is plain YAML but for the activator's name."""
    template = (Path(__file__).parents[2] / f"charts/triton-operator/templates/rbac-{role}.yaml").read_text()
    return yaml.safe_load(template.replace("{{ $name }}", role).partition("\nrules:\n")[2].partition("\n---")[0])


def _is_allowed(call):
    resource, verb = f"{call.kind.plural}/{call.subresource}".rstrip("/"), call.verb.replace("apply", "patch")
    return any(
        resource in rule["resources"] and verb in rule["verbs"] and call.name in rule.get("resourceNames", [call.name])
        for rule in _rbac_rules("activator" if call.namespace == OPERATOR_NAMESPACE else "controller")
    )
