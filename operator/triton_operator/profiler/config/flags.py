"""`perf_analyzer_flags`: what is sent, and how long a measurement takes."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from triton_operator.profiler.config import ignored
from triton_operator.profiler.config.base import Block, Count, CountRange, RateRange, listed


def _shapes(given: Any) -> dict[str, list[int]]:
    shapes = {}
    for text in map(str, listed(given)):
        name, _, dims = text.rpartition(":")  # a tensor's name may have colons too
        if not name or not re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", dims.replace(" ", "")):
            raise ValueError(f'"{text[:100]}" is no shape. Write "NAME:80,140" in quotes, without the batch dimension')
        shapes[name] = [int(dim) for dim in dims.split(",")]
    return shapes


def _id_range(given: Any) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9][0-9]{0,17})(?::([0-9]{1,18}))?", str(given))
    if not found or int(found[2] or 2**63) <= int(found[1]):
        raise ValueError("write START or START:END, with 0 < START < END")
    return int(found[1]), int(found[2] or int(found[1]) + 2**30)


class Flags(Block):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))
    ignored = ignored.FLAGS

    model_version: int | None = Field(None, ge=0)
    shape: Annotated[dict[str, list[int]], BeforeValidator(_shapes)] = Field(default_factory=dict)
    input_data: Annotated[list[str], BeforeValidator(listed)] = Field(default_factory=list)
    string_length: int = Field(128, ge=0, le=2**24)
    string_data: str | None = None
    streaming: bool = False
    shared_memory: Literal["none", "system", "cuda"] = "none"
    output_shared_memory_size: int = Field(102400, ge=1, le=2**32)
    sequence_length: Count = 20
    num_of_sequences: Count = 4
    sequence_id_range: Annotated[tuple[int, int], BeforeValidator(_id_range)] = (1, 2**30)

    batch_size: Count | None = None
    concurrency_range: CountRange = Field(default_factory=list)
    request_rate_range: RateRange = Field(default_factory=list)
    request_distribution: Literal["constant", "poisson"] = "constant"
    max_threads: Count | None = None

    measurement_mode: Literal["count_windows", "time_windows"] = "count_windows"
    measurement_interval: int | None = Field(None, ge=1)
    measurement_request_count: int = Field(50, ge=1)
    stability_percentage: float = Field(10, gt=0)
    max_trials: int = Field(10, ge=1, le=1000)
    percentile: int | None = Field(None, ge=1, le=99)

    @property
    def data_paths(self) -> list[str]:
        return [each for each in self.input_data if each not in ("zero", "random")]
