"""A resource as it was read. The spec stays JSON, so that a newer operator's fields pass through."""

from dataclasses import dataclass
from functools import cached_property

from triton_operator.api.base import Json
from triton_operator.api.resource import Metadata
from triton_operator.api.status import Status


class CommandError(Exception):
    """Ends the command with status 1. Its text names the thing, the cause and the mend."""


@dataclass(frozen=True)
class Snapshot:
    body: Json

    @cached_property
    def metadata(self) -> Metadata:
        return Metadata.model_validate(self.body["metadata"])

    @cached_property
    def status(self) -> Status:
        return Status.model_validate(self.body.get("status", {}))

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def spec(self) -> Json:
        spec: Json = self.body["spec"]
        return spec

    @property
    def is_observed(self) -> bool:
        """Whether the status is about this spec."""
        return self.status.observed_generation == self.metadata.generation

    @property
    def is_suspended(self) -> bool:
        return bool(self.spec.get("suspend"))
