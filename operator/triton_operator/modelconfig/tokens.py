"""The parser's lower layer: it decodes a file, splits protobuf text into tokens, and reads their values."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

from triton_operator.modelconfig.findings import ConfigError

# UTF-32 comes first: its little-endian byte order mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Windows-1252 is Latin-1 with punctuation in place of most control codes.
_LEGACY_BYTES = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0x100)}

# The closing quote is optional, so that an open string is one token and is scanned once. No group is repeated
# possessively, which Debian 12's Python 3.11.2 matches wrongly.
STRING = r""""[^"\\\n]*(?:\\.[^"\\\n]*)*"?|'[^'\\\n]*(?:\\.[^'\\\n]*)*'?"""
_TOKEN = re.compile(
    rf"""(?P<skip>[\s\ufeff\u200b\x1a]+|\#.*)
       | (?P<string>{STRING})
       | (?P<word>[A-Za-z0-9_.]+(?:(?<=[0-9.][eE])[+-][A-Za-z0-9_.]*)*)
       | (?P<mark>//|/\*|.)""",
    re.VERBOSE,
)
_CLOSED = re.compile(r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*[']""")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|u([dD][89abAB]\w\w\\u\w{4}|\w{4})|U(\w{8})|(.))")
_LETTER_ESCAPES = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\"", strict=True))


class Token(NamedTuple):
    """A token of protobuf text, with its position in the file."""

    kind: str  # string, word, mark or end
    text: str
    line: int
    column: int

    def __str__(self) -> str:
        if self.kind == "end":
            return "the end of the file"
        text = self.text if len(self.text) <= 60 else self.text[:57] + "..."
        if not text.isprintable():
            return ascii(text)
        return text if self.kind == "string" else f'"{text}"'

    def error(self, message: str) -> ConfigError:
        return ConfigError(message, line=self.line, column=self.column)


def decode(data: bytes) -> str:
    """Read UTF-8 or UTF-16, with or without a byte order mark. This never fails.

    Bytes that are not UTF-8 are read one by one as Latin-1, so that an old comment does not garble the
    UTF-8 strings in the same file.
    """
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    if len(data) > 1 and data[:2].count(0) == 1:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    return data.removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogateescape").translate(_LEGACY_BYTES)


def tokenize(text: str) -> Iterator[Token]:
    line, line_start = 1, 0
    for match in _TOKEN.finditer(text):
        word = match.group()
        if match.lastgroup != "skip":
            yield Token(str(match.lastgroup), word, line, match.start() - line_start + 1)
        elif "\n" in word:
            line += word.count("\n")
            line_start = match.start() + word.rindex("\n") + 1
    yield Token("end", "", line, len(text) - line_start + 1)


def string_bytes(token: Token) -> bytes:
    if not _CLOSED.fullmatch(token.text):
        raise token.error(
            f"the string {token} is not closed on its line. Add the closing quote; write \\n for a new line."
        )
    try:
        return _ESCAPE.sub(_unescape, token.text[1:-1].encode())
    except ValueError:
        raise token.error(
            f"the string {token} has a broken escape sequence. Write \\\\ for a backslash, or / in a path."
        ) from None


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, byte, short, long, letter = match.groups()
    if octal or byte:
        return bytes([int(octal, 8) if octal else int(byte, 16)])
    if short:
        return bytes.fromhex(short.replace(b"\\u", b"").decode()).decode("utf-16-be").encode()
    if long:
        return bytes.fromhex(long.decode()).decode("utf-32-be").encode()
    if letter in b"xuU":
        raise ValueError("digits must follow")
    return bytes([_LETTER_ESCAPES[letter[0]]]) if letter[0] in _LETTER_ESCAPES else match.group()


def integer(word: str) -> int | None:
    """Read an integer as C does: it is decimal, hexadecimal or, after a leading zero, octal."""
    try:
        return int(word, 8 if re.fullmatch(r"0\d+", word) else 0) if len(word) < 100 else None
    except ValueError:
        return None


def number(word: str) -> float | None:
    try:
        return float(re.sub(r"(?<=[\d.])[fF]$", "", word))
    except ValueError:
        return None
