"""What goes into the rules, and the two ways in which a fault comes out.

A config that cannot be read raises ConfigError. One that can be read gives findings, all at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from triton_operator.modelconfig.proto import FieldPath, ModelConfig


class ConfigError(Exception):
    """Text has a line and a column, counted from 1; a typed config has a field."""

    def __init__(
        self,
        message: str,
        *,
        rule: str = "syntax",
        line: int | None = None,
        column: int | None = None,
        field: FieldPath = (),
    ) -> None:
        super().__init__(message)
        self.message = message
        self.rule = rule
        self.line = line
        self.column = column
        self.field = field

    def __str__(self) -> str:
        if self.line is None:
            return self.message
        return f"line {self.line}, column {self.column}: {self.message}"


class Severity(StrEnum):
    ERROR = "error"
    """Triton would refuse the model, or crash."""
    WARNING = "warning"
    """Triton would serve it, or may, but probably not as meant."""


@dataclass(frozen=True)
class Finding:
    model: str
    severity: Severity
    rule: str
    message: str
    field: FieldPath = ()


@dataclass(frozen=True)
class Model:
    config: ModelConfig
    files: Mapping[str, int] | None = None
    """Relative path -> size, for all in the model's folder; folders end in a slash. None if not visible."""
    code: str | None = None
    """The text of a Python model's model.py, if at hand. It tells whether the model completes its config."""


@dataclass(frozen=True)
class Context:
    """What is known about the server that will load the models."""

    gpus: int | None = None
    """GPUs in each pod; None if unknown."""
    managed: bool = False
    """In an InferenceModel: the agent creates an ensemble's version folder, and the set is complete."""
    auto_complete: bool = True
    """False under --disable-auto-complete-config."""
    complete: bool = False
    """The set is a whole repository, so an ensemble member that is not in it does not exist."""
