"""What all the types share: camelCase on the wire, immutability, and a few scalars."""

import hashlib
import json
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


class Record(BaseModel):
    """Something that the operator stores. Unknown fields are ignored, since a later release may add them."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True, defer_build=True)

    def dump(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def replace(self, **changes: object) -> Self:
        """A changed copy. Unlike `model_copy`, it leaves cached properties behind."""
        return type(self)(**{field: getattr(self, field) for field in type(self).model_fields} | changes)


class SchemaRecord(Record):
    """A part of a resource: the docstring under each field is what `kubectl explain` shows."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class SpecRecord(SchemaRecord):
    """A part of a resource that people write, where an unknown field is a mistake."""

    model_config = ConfigDict(extra="forbid", validate_by_name=False)

    def dump(self) -> Json:
        """Without defaults, so that a field added by a later release leaves every digest as it was."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


def digest(value: object, length: int = 10) -> str:
    """A short, stable name for a JSON value."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def cel(rule: str, message: str) -> Json:
    return {"x-kubernetes-validations": [{"rule": rule, "message": message}]}


def rule(expression: str, message: str) -> ConfigDict:
    """For a type's `model_config`: a rule that the API server enforces."""
    return ConfigDict(json_schema_extra=cel(expression, message))


Opaque = Annotated[Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]
Anything = Annotated[Any, WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True})]

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
Duration = Annotated[str, Field(pattern=r"^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$", max_length=32)]


def seconds(duration: str) -> float:
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([0-9.]+)(ms|s|m|h)", duration))


SIZE = r"^[0-9]{1,18}(\.[0-9]+)?([kMGT]|[KMGT]i)?$"
Size = Annotated[str, Field(pattern=SIZE, max_length=32)]


def size_in_bytes(size: str) -> int:
    number = size.rstrip("kKMGTi")
    unit = size.removeprefix(number).upper()
    power: int = (1024 if unit.endswith("I") else 1000) ** (" KMGT".index(unit[:1] or " "))
    return int(float(number) * power)


def readable_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} bytes"


def shorten(text: str, length: int) -> str:
    """A long error has its cause at either end, so the middle goes."""
    tail = length // 4
    return text if len(text) <= length else f"{text[: length - tail - 5]} ... {text[-tail:]}"


_PERCENT = r"^(100|[1-9]?[0-9])%$"
PodCount = Annotated[
    Annotated[int, Field(ge=0)] | Annotated[str, Field(pattern=_PERCENT)],
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _PERCENT, "minimum": 0, "maxLength": 4}),
]


def pod_count(count: int | str, total: int) -> int:
    """A number of pods, or a percentage rounded up."""
    return count if isinstance(count, int) else -(-int(count.removesuffix("%")) * total // 100)


def epoch(moment: str | float) -> float:
    return datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment


def timestamp(moment: float, precision: str = "microseconds") -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


# Seconds since the epoch in the code, RFC 3339 in the cluster.
Timestamp = Annotated[
    float,
    BeforeValidator(epoch),
    PlainSerializer(lambda moment: timestamp(moment)),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


def true_conditions(body: Json) -> dict[str, Json]:
    """The conditions of any Kubernetes object that are true, by their type."""
    return {each["type"]: each for each in body.get("status", {}).get("conditions", []) if each["status"] == "True"}


def url_host(address: str) -> str:
    """An IP address, as it is written before a port."""
    return f"[{address}]" if ":" in address else address
