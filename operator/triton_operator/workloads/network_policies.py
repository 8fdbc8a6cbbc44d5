"""Who may connect to a resource's ports on the activator: exactly those who may connect to its pods.

The activator serves every namespace, and the pods admit it. Without these rules, any client that reaches the activator
could reach every sleeping model.
"""

from collections.abc import Iterable, Mapping

from triton_operator.api.base import Json
from triton_operator.workloads.template import PORTS

NAMESPACE_NAME = "kubernetes.io/metadata.name"


def ingress_rules(policies: Iterable[Json], namespace: str, labels: Mapping[str, str], port: int) -> list[Json]:
    """`policies` are those of the resource's namespace, and `labels` those of its pods."""
    specs = [policy["spec"] for policy in policies if _isolates(policy["spec"], labels)]
    rules = [rule for spec in specs for rule in spec.get("ingress") or ()] if specs else [{}]
    mirrored = []
    for rule in rules:
        ports = [{"port": port + offset} for offset, name in enumerate(("http", "grpc")) if _admits(rule, name)]
        peers = [_seen_from_elsewhere(peer, namespace) for peer in rule.get("from") or ()]
        if ports:
            mirrored.append({"ports": ports} | ({"from": peers} if peers else {}))
    return mirrored


def _isolates(spec: Json, labels: Mapping[str, str]) -> bool:
    selector = spec.get("podSelector") or {}
    return (
        "Ingress" in spec.get("policyTypes", ["Ingress"])
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and all(_matches(each, labels) for each in selector.get("matchExpressions") or ())
    )


def _matches(expression: Json, labels: Mapping[str, str]) -> bool:
    operator, value = expression["operator"], labels.get(expression["key"])
    is_found = value in expression["values"] if operator in ("In", "NotIn") else value is not None
    return is_found == (operator in ("In", "Exists"))


def _admits(rule: Json, name: str) -> bool:
    def covers(entry: Json) -> bool:
        first = entry.get("port", name)
        is_in_range = isinstance(first, int) and first <= PORTS[name] <= entry.get("endPort", first)
        return entry.get("protocol", "TCP") == "TCP" and (first == name or is_in_range)

    return not rule.get("ports") or any(map(covers, rule["ports"]))


def _seen_from_elsewhere(peer: Json, namespace: str) -> Json:
    """A peer without a namespace selector means the policy's own namespace."""
    if "ipBlock" in peer or "namespaceSelector" in peer:
        return peer
    return peer | {"namespaceSelector": {"matchLabels": {NAMESPACE_NAME: namespace}}}
