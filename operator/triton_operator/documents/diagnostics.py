"""A finding with its place in a file. What users wrote is only ever text."""

from dataclasses import dataclass

from triton_operator.modelconfig import Severity

MAX_FILE_SIZE = 8 << 20


@dataclass(frozen=True)
class Diagnostic:
    path: str
    line: int | None  # None for a folder, or for a field that is absent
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
    def __init__(self, note: Diagnostic) -> None:
        super().__init__(note.message)
        self.diagnostic = note


def printable(text: str) -> str:
    """Spell out line breaks and terminal escapes, so that a name in a config cannot forge a finding."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
