"""The validation that all parts of the config share: unknown keys, and the many ways to write a list of numbers."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

MAX_LOADS = 1024


def unknown_key(key: str, known: Iterable[str], what: str = "key") -> PydanticCustomError:
    known = sorted(known)
    close = difflib.get_close_matches(key[:100], known, n=1)
    fix = f"Did you mean {close[0]}?" if close else "Remove it."
    if not close and len(known) < 25:
        fix = f"Use one of: {', '.join(known)}."
    message = f'there is no {what} "{key[:100]}". {fix}'
    return PydanticCustomError("unknown", "{message}", {"key": key, "message": message})


class ConfigBlock(BaseModel):
    """One mapping of the config. Validation adds its ignored keys to the dict that is passed as the context."""

    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True, allow_inf_nan=False)
    ignored: ClassVar[Mapping[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key in cls.ignored and info.context is not None:
                info.context[key] = cls.ignored[key]
            elif key not in known:
                raise unknown_key(key, [*known, *cls.ignored])
        return {key: value for key, value in given.items() if value is not None}


def listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def comma_list(given: Any) -> list[Any]:
    return [part.strip() for part in given.split(",") if part.strip()] if isinstance(given, str) else listed(given)


def _numbers(given: Any) -> list[Any]:
    if not isinstance(given, dict):
        return comma_list(given)
    if unknown := given.keys() - {"start", "stop", "step"}:
        raise unknown_key(min(unknown), ("start", "stop", "step"))
    start, stop, step = given.get("start"), given.get("stop"), given.get("step", 1)
    if not (isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and start <= stop and step > 0):
        raise ValueError("a range needs whole numbers, with start <= stop and step > 0")
    if (stop - start) // step >= MAX_LOADS:
        raise ValueError(f"a range may have at most {MAX_LOADS} values. Use a larger step")
    return list(range(start, stop + 1, step))


def _colon_range(given: Any) -> Any:
    """Reads Perf Analyzer's START:END:STEP."""
    parts = str(given).split(":")
    if len(parts) == 1:
        return given
    if len(parts) > 3 or not all(map(str.isdecimal, parts)):
        raise ValueError("write START:END:STEP, in whole numbers")
    return dict(zip(("start", "stop", "step"), map(int, parts), strict=False))


def _ascending(numbers: list[Any]) -> list[Any]:
    return sorted(set(numbers))


Count = Annotated[int, Field(ge=1, le=65536)]
Rate = Annotated[float, Field(gt=0, le=10**6)]
Counts = Annotated[list[Count], Field(max_length=MAX_LOADS), BeforeValidator(_numbers), AfterValidator(_ascending)]
Rates = Annotated[list[Rate], Field(max_length=MAX_LOADS), BeforeValidator(_numbers), AfterValidator(_ascending)]
CountRange = Annotated[Counts, BeforeValidator(_colon_range)]
RateRange = Annotated[Rates, BeforeValidator(_colon_range)]
Names = Annotated[list[str], BeforeValidator(comma_list)]
