"""The sequence parameters that a request needs, which depend on every model that it passes through."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from tritonclient.grpc import model_config_pb2

Parameters = Mapping[str, bool | int | float | str]
_LONGEST_ID = 128  # Triton 2.51 pads a shorter id in its control tensor, and the Python backend then refuses that.


@dataclass(frozen=True)
class Sequencing:
    """What the sequence batchers behind a model ask of a client."""

    needs_id: bool = False
    named: bool = False  # The id must be a string.
    iterative: bool = False  # Triton ends the sequence itself, and never reschedules a request that has the end flag.

    @classmethod
    def of(cls, config: Any) -> Self:
        batching = config.sequence_batching
        controls = (control for each in batching.control_input for control in each.control)
        named = any(control.data_type == model_config_pb2.TYPE_STRING for control in controls)
        return cls(config.HasField("sequence_batching"), named, batching.iterative_sequence)

    def __or__(self, other: "Sequencing") -> "Sequencing":
        return Sequencing(self.needs_id or other.needs_id, self.named or other.named, self.iterative or other.iterative)

    def parameters(self, number: int, *, start: bool, end: bool) -> Parameters:
        sequence_id = str(number).zfill(_LONGEST_ID) if self.named else number
        return {"sequence_id": sequence_id, "sequence_start": start, "sequence_end": end and not self.iterative}

    def as_whole_sequence(self, given: Parameters) -> Parameters:
        """A lone request's parameters. Whoever names a sequence also says where it starts and ends."""
        if not self.needs_id or "sequence_id" in given:
            return given
        number = random.randrange(2**30, 2**31)  # It fits every type of correlation id.
        return {**self.parameters(number, start=True, end=True), **given}
