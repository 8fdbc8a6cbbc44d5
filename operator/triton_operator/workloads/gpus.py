"""Whether a server pod asks for a GPU. There are many ways to ask, and some only suggest that it gets one."""

import re
from collections.abc import Iterable, Iterator

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.workloads.resources import amount_of, container_bounds

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
NO_DEVICES = "void"
_ABOUT_GPUS = re.compile(r"nvidia|gpu|^cdi\.k8s\.io/")  # Schedulers that share GPUs have names of their own.
_WHOLE_DEVICE = re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-.+)")


def has_gpu(template: Json) -> bool:
    """Whether Triton should find a GPU."""
    triton = triton_of(template)
    visible = _visible_devices(triton)
    return (
        any(name.startswith("nvidia.com/") for name in _resource_names(triton))
        or bool((triton.get("resources") or {}).get("claims"))
        or visible not in (None, "", "none", NO_DEVICES)
        or (visible is None and "nvidia" in str(template["spec"].get("runtimeClassName")))
    )


def may_have_gpu(template: Json, limit_ranges: Iterable[Json]) -> bool:
    """If not, the node's GPUs are hidden from it: NVIDIA's image asks the container runtime for all of them."""
    triton, annotations = triton_of(template), template["metadata"].get("annotations", {})
    by_default = [name for bounds in container_bounds(limit_ranges) for name in bounds.get("default", {})]
    return (
        has_gpu(template)
        or any(_ABOUT_GPUS.search(name) for name in (*_resource_names(triton), *by_default, *annotations))
        or "runtimeClassName" in template["spec"]
        or "envFrom" in triton
    )


def count(template: Json) -> float:
    """The GPUs that Triton asks for. A MIG instance or a time slice counts as one, as it does for the scheduler."""
    resources = triton_of(template).get("resources") or {}
    amounts = (resources.get("requests") or {}) | (resources.get("limits") or {})
    return float(sum(amount_of(n) or 0 for name, n in amounts.items() if _WHOLE_DEVICE.fullmatch(name)))


def triton_of(template: Json) -> Json:
    containers: list[Json] = template["spec"]["containers"]
    return next(each for each in containers if each.get("name") == names.TRITON)


def _resource_names(container: Json) -> Iterator[str]:
    for kind in ("limits", "requests"):
        amounts = (container.get("resources") or {}).get(kind) or {}
        yield from (name for name, quantity in amounts.items() if amount_of(quantity) != 0)


def _visible_devices(container: Json) -> object:
    variables = (each for each in container["env"] if each.get("name") == VISIBLE_DEVICES)
    return next((each.get("valueFrom") or each.get("value", "") for each in variables), None)
