"""ModelConfig as the CRD's OpenAPI schema, which is derived from its descriptor so that no field is forgotten.

The schema includes the lint rules that are cheap enough for CEL, so that `kubectl apply` itself reports them.
A typed config is laid over a base that the API server cannot see. So a rule fires only when all that it
needs is in the overlay; the items of a list always are, since lists replace. Every list and map that a rule
walks needs a bound, or the CRD exceeds the API server's cost budget.
"""

import copy
import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from triton_operator.modelconfig import proto
from triton_operator.modelconfig.descriptions import DESCRIPTIONS
from triton_operator.modelconfig.proto import Field, FieldPath, ModelConfig

METRIC_TAG = "^[A-Za-z0-9][A-Za-z0-9_]*$"
_SCALARS: dict[int, dict[str, Any]] = {
    FieldDescriptor.TYPE_STRING: {"type": "string"},
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_FLOAT: {"type": "number"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.TYPE_INT32: {"type": "integer", "format": "int32"},
    FieldDescriptor.TYPE_INT64: {"type": "integer", "format": "int64"},
    FieldDescriptor.TYPE_UINT32: {"type": "integer", "format": "int64", "minimum": 0, "maximum": 2**32 - 1},
    FieldDescriptor.TYPE_UINT64: {"type": "integer", "format": "int64", "minimum": 0},
}


def _rule(rule: str, message: str, **more: str) -> dict[str, str]:
    return {"rule": rule, "message": message, **more}


_LIMIT = "(self.max_batch_size > 1 ? self.max_batch_size : 1)"
_OVERSIZED = f"has(w.batch_size) && w.batch_size > {_LIMIT}"
_FIRST_OVERSIZED = f"self.model_warmup.filter(w, {_OVERSIZED})[0].batch_size"
_WARMUP_RULE = _rule(
    f"!has(self.max_batch_size) || !has(self.model_warmup) || !self.model_warmup.exists(w, {_OVERSIZED})",
    "a model_warmup batch_size exceeds max_batch_size. To repeat a sample, use batch_size: 1 and count.",
    messageExpression=(
        "'model_warmup has batch_size %d, but max_batch_size is %d. To run the sample %d times, use "
        f"batch_size: 1 and count: %d.'.format([{_FIRST_OVERSIZED}, self.max_batch_size, "
        f"{_FIRST_OVERSIZED}, {_FIRST_OVERSIZED}])"
    ),
    fieldPath=".model_warmup",
)


def _preferred_sizes_rule(*path: str) -> dict[str, str]:
    # A max_batch_size of 0 is left to the full rules: a backend may still raise it.
    steps = [".".join(path[: end + 1]) for end in range(len(path))]
    absent = " || ".join(f"!has(self.{step})" for step in steps)
    return _rule(
        f"!has(self.max_batch_size) || self.max_batch_size == 0 || {absent} || "
        f"self.{steps[-1]}.all(size, size <= self.max_batch_size)",
        "a preferred_batch_size exceeds max_batch_size. Remove it, or raise max_batch_size.",
        fieldPath=f".{steps[-1]}",
    )


MESSAGE_RULES: dict[str, list[dict[str, str]]] = {
    "ModelConfig": [
        _WARMUP_RULE,
        _preferred_sizes_rule("dynamic_batching", "preferred_batch_size"),
        _preferred_sizes_rule("sequence_batching", "oldest", "preferred_batch_size"),
        _rule(
            "!has(self.response_cache) || !has(self.response_cache.enable) || !self.response_cache.enable"
            " || !has(self.sequence_batching)",
            "response_cache cannot be used with sequence_batching. Remove response_cache.",
        ),
        _rule(
            "!has(self.ensemble_scheduling) || !(has(self.optimization)"
            " || has(self.instance_group) && size(self.instance_group) > 0"
            " || has(self.model_warmup) && size(self.model_warmup) > 0)",
            "an ensemble takes no instance_group, optimization or model_warmup. Set them on its members.",
        ),
    ],
    "ModelDynamicBatching": [
        _rule(
            "!has(self.priority_levels) || !has(self.default_priority_level) || self.priority_levels == 0"
            " || self.default_priority_level >= 1 && self.default_priority_level <= self.priority_levels",
            "default_priority_level names no level. Use a number from 1 to priority_levels.",
        ),
        _rule(
            "!has(self.preserve_ordering) || !self.preserve_ordering || !has(self.priority_levels)"
            " || self.priority_levels <= 1",
            "priority_levels reorder requests, which preserve_ordering forbids. Remove one of the two.",
        ),
    ],
    "ModelInstanceGroup": [
        _rule(
            "!has(self.kind) || !has(self.gpus) || size(self.gpus) == 0 || !(self.kind in ['KIND_CPU', 'KIND_MODEL'])",
            "a KIND_CPU or KIND_MODEL group takes no gpus. Remove gpus, or use KIND_GPU.",
        )
    ],
}

FIELD_LIMITS: dict[str, dict[str, Any]] = {
    "ModelConfig.max_batch_size": {"minimum": 0},
    "ModelConfig.instance_group": {"maxItems": 256},
    "ModelConfig.model_warmup": {"maxItems": 1024},
    "ModelConfig.metric_tags": {
        "maxProperties": 64,
        "x-kubernetes-validations": [
            _rule(
                f"self.all(key, key.matches('{METRIC_TAG}'))",
                "a metric_tags key that is no Prometheus label crashes Triton. "
                "Use letters, digits and underscores, and do not start with an underscore.",
            )
        ],
    },
    "ModelDynamicBatching.preferred_batch_size": {"maxItems": 4096},
    "ModelDynamicBatching.priority_queue_policy": {
        "maxProperties": 64,
        "x-kubernetes-validations": [
            _rule(
                "self.all(key, key.matches('^[0-9]+$'))",
                "priority_queue_policy is keyed by priority level. Use numbers as keys.",
            )
        ],
    },
    "ModelSequenceBatching.StrategyOldest.preferred_batch_size": {"maxItems": 4096},
    "ModelSequenceBatching.StrategyDirect.minimum_slot_utilization": {"minimum": 0, "maximum": 1},
}


def schema() -> dict[str, Any]:
    # The result is copied, because the tables above are shared and callers add to it.
    return copy.deepcopy(_message(ModelConfig.DESCRIPTOR))


def _message(descriptor: Any) -> dict[str, Any]:
    name = descriptor.full_name.removeprefix("inference.")
    result: dict[str, Any] = {"type": "object"}
    if descriptor.fields:
        result["properties"] = {field.name: _field(name, field) for field in descriptor.fields}
    oneofs = [[field.name for field in oneof.fields] for oneof in descriptor.oneofs]
    if rules := [_oneof_rule(members) for members in oneofs if len(members) > 1] + MESSAGE_RULES.get(name, []):
        result["x-kubernetes-validations"] = rules
    return result


def _field(message: str, field: Field) -> dict[str, Any]:
    if proto.is_map(field):
        shape = {"type": "object", "additionalProperties": _single(proto.map_value(field))}
    elif field.is_repeated:
        shape = {"type": "array", "items": _single(field)}
    else:
        shape = _single(field)
    description = DESCRIPTIONS.get(message, {}).get(field.name, "")
    return {"description": description} | shape | FIELD_LIMITS.get(f"{message}.{field.name}", {})


def _single(field: Field) -> dict[str, Any]:
    if field.message_type:
        return _message(field.message_type)
    if field.enum_type:
        return {"type": "string", "enum": [value.name for value in field.enum_type.values]}
    return dict(_SCALARS[field.type])


def _oneof_rule(members: list[str]) -> dict[str, str]:
    pairs = [f"has(self.{one}) && has(self.{other})" for one, other in combinations(members, 2)]
    return _rule(
        f"!({' || '.join(pairs)})", f"{', '.join(members[:-1])} and {members[-1]} exclude each other. Keep one."
    )


def beyond_limits(config: ModelConfig) -> Iterator[tuple[FieldPath, str]]:
    """Yield the values that Triton accepts but the CRD does not. Such a config has to be given as text."""
    counts: Counter[FieldPath] = Counter()
    for path, field, value in proto.walk(config):
        if (isinstance(value, int) and value >= 2**63) or (isinstance(value, float) and not math.isfinite(value)):
            yield path, f"{proto.dotted(path)} is {value}, which Kubernetes cannot store as a number"
        limits = FIELD_LIMITS.get(field.full_name.removeprefix("inference."), {})
        if most := limits.get("maxItems") or limits.get("maxProperties"):
            counts[path[:-1]] += 1
            if counts[path[:-1]] == most + 1:
                yield (path[:-1], f"{proto.dotted(path[:-1])} has more than the {most} entries that the CRD allows")
