"""Diagnostics, which are how tritonctl and the profiler report what is wrong in a user's file."""

from collections.abc import Iterable
from dataclasses import dataclass

from triton_operator.modelconfig import Severity

MAX_FILE_SIZE = 8 << 20


@dataclass(frozen=True)
class Diagnostic:
    """A finding with its file and line."""

    path: str
    line: int | None  # This is None for a folder, or for a field that is absent.
    severity: Severity
    rule: str
    message: str

    @staticmethod
    def error(path: object, line: int | None, rule: str, message: str) -> "Diagnostic":
        return Diagnostic(str(path), line, Severity.ERROR, rule, message)

    @staticmethod
    def warning(path: object, line: int | None, rule: str, message: str) -> "Diagnostic":
        return Diagnostic(str(path), line, Severity.WARNING, rule, message)

    @property
    def position(self) -> str:
        return self.path if self.line is None else f"{self.path}:{self.line}"


class DocumentError(Exception):
    """An error that stops the reading of a file or a folder."""

    def __init__(self, path: object, line: int | None, rule: str, message: str) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic.error(path, line, rule, message)


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(each.severity is Severity.ERROR for each in diagnostics)


def in_file_order(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Sorts by file and line, and drops duplicates."""
    return sorted(dict.fromkeys(diagnostics), key=lambda each: (each.path, each.line or 0))


def printable(text: str) -> str:
    """Escapes line breaks and control characters, so that a name in a config cannot forge a finding."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
