"""Finds the Triton Deployment in a file, such as the output of `helm template`, and checks the fields that are read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from triton_operator import modelconfig
from triton_operator.api.base import Json
from triton_operator.cli import files
from triton_operator.cli.import_.workload import RULE, Workload, name_of, triton_score
from triton_operator.cli.lint.schema import without_nulls
from triton_operator.documents import yaml_reader
from triton_operator.documents.diagnostics import DocumentError
from triton_operator.documents.yaml_reader import YamlDocument
from triton_operator.modelconfig import FieldPath

# A shape is one or more types, a list of one shape, or shapes by field. "!" marks a required field, and "*" is any.
_TEXTS = {"*": str}
_OWNERS = [{"kind!": str, "name!": str}]
_METADATA = {"name!": str, "namespace": str, "labels": _TEXTS, "annotations": _TEXTS, "ownerReferences": _OWNERS}
_SELECTOR = {"matchLabels": _TEXTS, "matchExpressions": [{"key!": str, "operator!": str, "values": [str]}]}
_KEY_REF = {"name!": str, "key!": str}
_SECURITY = {"runAsUser": int, "runAsGroup": int}
_CONTAINER = {
    "name!": str,
    "image!": str,
    "command": [str],
    "args": [str],
    "workingDir": str,
    "env": [{"name!": str, "value": str, "valueFrom": {"secretKeyRef": _KEY_REF, "configMapKeyRef": _KEY_REF}}],
    "envFrom": [{"prefix": str, "secretRef": {"name!": str}, "configMapRef": {"name!": str}}],
    "ports": [{"containerPort!": int, "name": str}],
    "resources": {"limits": dict, "requests": dict},
    "volumeMounts": [{"name!": str, "mountPath!": str, "subPath": str}],
    "volumeDevices": [{"name!": str}],
    "securityContext": _SECURITY,
    "lifecycle": {"preStop": {"sleep": {"seconds!": int}, "exec": {"command": [str]}}},
}
_ITEMS = [{"key!": str, "path!": str}]
_VOLUME = {
    "name!": str,
    "persistentVolumeClaim": {"claimName!": str},
    "secret": {"secretName!": str},
    "configMap": {"name!": str, "items": _ITEMS},
    "emptyDir": dict,
    "nfs": dict,
    "hostPath": dict,
}
_TERM = {"labelSelector": _SELECTOR}
_POD_AFFINITY = {
    "requiredDuringSchedulingIgnoredDuringExecution": [_TERM],
    "preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": _TERM}],
}
_POD = {
    "containers!": [_CONTAINER],
    "initContainers": [_CONTAINER],
    "volumes": [_VOLUME],
    "securityContext": _SECURITY,
    "terminationGracePeriodSeconds": int,
    "affinity": {"podAffinity": _POD_AFFINITY, "podAntiAffinity": _POD_AFFINITY},
    "topologySpreadConstraints": [_TERM],
}
_DEPLOYMENT = {
    "replicas": int,
    "selector!": _SELECTOR,
    "strategy": {"rollingUpdate": dict},
    "template!": {"metadata": {"labels": _TEXTS, "annotations": _TEXTS}, "spec!": _POD},
}
_SHAPES: dict[str, Json] = {
    "Deployment": {"spec!": _DEPLOYMENT},
    "Service": {"spec": {"selector": _TEXTS, "ports": [{"port!": int, "targetPort": (int, str)}]}},
    "PodDisruptionBudget": {"spec": {"selector": _SELECTOR}},
    "NetworkPolicy": {"spec": {"podSelector": _SELECTOR}},
    "HorizontalPodAutoscaler": {"spec": {"scaleTargetRef": dict, "minReplicas": int}},
    "ScaledObject": {"spec": {"scaleTargetRef": dict}},
    "PersistentVolumeClaim": {"spec": dict},
    "ConfigMap": {"data": _TEXTS},
}
_TYPE_NAMES = {str: "text. Put it in quotes", int: "a whole number", dict: "a mapping", list: "a list"}


class _Found(NamedTuple):
    document: YamlDocument
    root: FieldPath
    body: Json

    def line_of(self, path: FieldPath) -> int:
        return self.document.line((*self.root, *path))


def read_workload(path: Path, name: str | None) -> Workload:
    """`name` chooses among several Deployments. Raises DocumentError."""
    label = files.label(path)
    documents = yaml_reader.documents(label, modelconfig.decode(files.read(path)))
    found = [each for document in documents for each in _objects(document, (), without_nulls(document.data))]
    for each in found:
        for field, cause in _misfits(each.body, {"metadata!": _METADATA} | _SHAPES[each.body["kind"]], ()):
            message = f"{modelconfig.dotted(field)} of this {each.body['kind']} {cause}."
            raise DocumentError(label, each.line_of(field), RULE, message)
    chosen = _choose(label, [each for each in found if each.body["kind"] == "Deployment"], name)
    namespace = chosen.body["metadata"].get("namespace")
    neighbours = [
        each.body for each in found if not namespace or each.body["metadata"].get("namespace", namespace) == namespace
    ]
    return Workload(chosen.body, neighbours, label, chosen.line_of)


def _objects(document: YamlDocument, root: FieldPath, body: Any) -> Iterator[_Found]:
    """Only the kinds that say something about the Deployment. A Secret is never read."""
    kind = str(body.get("kind")) if isinstance(body, dict) else ""
    if kind.endswith("List") and isinstance(body.get("items"), list):
        for index, item in enumerate(body["items"]):
            yield from _objects(document, (*root, "items", index), item)
    elif kind in _SHAPES:
        yield _Found(document, root, body)


def _misfits(value: Any, shape: Any, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    wanted: Any = shape if isinstance(shape, tuple) else (shape if isinstance(shape, type) else type(shape),)
    if type(value) not in wanted:
        yield path, f"must be {' or '.join(_TYPE_NAMES[each] for each in wanted)}"
    elif isinstance(shape, list):
        for index, item in enumerate(value):
            yield from _misfits(item, shape[0], (*path, index))
    elif isinstance(shape, dict):
        for field, inner in (dict.fromkeys(value, shape["*"]) if "*" in shape else shape).items():
            key = field.removesuffix("!")
            if key != field and value.get(key) in (None, []):
                yield (*path, key), "is missing. Add it"
            elif key in value:
                yield from _misfits(value[key], inner, (*path, key))


def _choose(label: str, deployments: list[_Found], name: str | None) -> _Found:
    def score(found: _Found) -> tuple[bool, ...]:
        return max(map(triton_score, found.body["spec"]["template"]["spec"]["containers"]))

    if not deployments:
        raise DocumentError(label, None, RULE, "there is no Deployment in it. Check the path, or what wrote it.")
    surest = max(score(each)[:1] for each in deployments)
    likely = [each for each in deployments if any(score(each)) and score(each)[:1] == surest] or deployments
    chosen = [each for each in deployments if name_of(each.body) == name] if name else likely
    if len(chosen) != 1:
        cause = f"there is not exactly one Deployment {name}" if name else "several Deployments may run Triton"
        choices = ", ".join(name_of(each.body) for each in (deployments if name else likely))
        raise DocumentError(
            label, None, RULE, f"{cause} in it. Write --from-deployment FILE#NAME, with one of: {choices}."
        )
    return chosen[0]
