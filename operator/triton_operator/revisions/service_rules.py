"""What the API server would refuse in the Service that `spec.service` describes."""

import ipaddress
import re
from collections.abc import Iterator

from triton_operator.api import names
from triton_operator.api.service import ServiceSpec
from triton_operator.modelconfig import FieldPath

_LABEL_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_LABEL_NAME}"
_LABEL_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def service_errors(service: ServiceSpec) -> Iterator[tuple[str, FieldPath, str]]:
    """Yields the rule, a path into the spec, and the message."""
    if service.headless and service.type != "ClusterIP":
        yield "service-headless", ("service",), "a headless Service has no address to publish; use type ClusterIP"
    for key, value in service.labels.items():
        if cause := _label_error(key, value):
            yield "service-label", ("service", "labels", key), f"service.labels has {key!r}, {cause}"
    ranges = ("service", "loadBalancerSourceRanges")
    if service.load_balancer_source_ranges and service.type != "LoadBalancer" and not service.adopt:
        message = f"service.loadBalancerSourceRanges limits nothing with type {service.type}; use type LoadBalancer"
        yield "service-range", ranges, message
    for index, text in enumerate(service.load_balancer_source_ranges):
        if not _is_cidr(text):
            message = f"service.loadBalancerSourceRanges has {text!r}, which is no CIDR; write it like 10.0.0.0/8"
            yield "service-range", (*ranges, index), message


def _label_error(key: str, value: str) -> str | None:
    if key.startswith(f"{names.GROUP}/") or key == names.MANAGED_BY:
        return "which the operator reserves; remove it"
    if not re.fullmatch(_LABEL_KEY, key):
        return f"which is no label's key; after an optional domain and '/', use {_LABEL_RULE}"
    if value and not re.fullmatch(_LABEL_NAME, value):
        return f"whose value is not valid in a label; use {_LABEL_RULE}"
    return None


def _is_cidr(text: str) -> bool:
    try:
        ipaddress.ip_network(text.strip(), strict=False)
    except ValueError:
        return False
    return text.strip().rpartition("/")[2].isdecimal()
