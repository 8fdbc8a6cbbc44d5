"""The inputs and the outputs of the lint rules.

A config that cannot be parsed raises ConfigError. For one that can, the rules return all their findings at once.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from triton_operator.modelconfig.proto import FieldPath, ModelConfig


class ConfigError(Exception):
    """A config that cannot be read, with the line and column (from 1) in its text, or the field in a typed config."""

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
        self.message, self.rule, self.line, self.column, self.field = message, rule, line, column, field

    def __str__(self) -> str:
        if self.line is None:
            return self.message
        return f"line {self.line}, column {self.column}: {self.message}"


class Severity(StrEnum):
    """Whether a finding keeps Triton from serving the model."""

    ERROR = "error"
    """Triton would refuse the model, or crash."""
    WARNING = "warning"
    """Triton would serve it, or may, but probably not as meant."""


@dataclass(frozen=True)
class Finding:
    """What one lint rule reports about one model."""

    model: str
    severity: Severity
    rule: str
    message: str
    field: FieldPath = ()


@dataclass(frozen=True)
class FolderContents:
    """What has been read in a model's files, beyond their names and sizes."""

    callees: Collection[str] = ()
    """The names that its code writes in BLS calls."""
    model_control: Collection[str] = ()
    """How its code changes which models are loaded: `unloads`, `overrides` or `api`."""
    pointers: Mapping[str, str] = field(default_factory=dict)
    """The files that are only pointers, each with the tool that wrote it."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """The text of some small files, by path."""
    has_base_config: bool = True
    """This is false if the config was chosen in another way, so that those in the folder are not meant to apply."""


@dataclass(frozen=True)
class Model:
    """A model to check: its config, and what is known about its folder."""

    config: ModelConfig
    files: Mapping[str, int] | None = None
    """The size of each path in the model's folder, or None if it cannot be listed. Folders end in a slash."""
    code: str | None = None
    """The text of a Python model's model.py, if available. It shows whether the model completes its config."""
    folder: FolderContents = FolderContents()


@dataclass(frozen=True)
class Context:
    """What is known about the server that will load the models."""

    gpus: int | None = None
    """The number of GPUs in each pod, or None if it is unknown."""
    managed: bool = False
    """The models are all those of an InferenceModel, whose agent creates an ensemble's version folder."""
    auto_complete: bool = True
    """This is false if the server runs with --disable-auto-complete-config."""
    complete: bool = False
    """The models are a whole repository, so an ensemble member that is not among them does not exist."""
