"""Splits a container's shell script into commands and words. It runs nothing, and follows no control flow."""

import re
from collections.abc import Iterator, Mapping, Sequence

# Starts the part of a word that only a running container could fill in. No argument can contain it.
UNKNOWN = "\0"
MAX_WORD = 128 * 1024  # Linux refuses a longer argument, and variables that repeat each other could grow without end.

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*+\)|`[^`]*`"
_VARIABLE = r"\$\{[^}]{0,1024}\}|\$[A-Za-z_]\w*|\$[0-9@*]"
_PIECE = rf"""'[^']*'|"(?:\\.|{_SUBSTITUTION}|[^"\\])*+"|\\.|{_SUBSTITUTION}|{_VARIABLE}|[^\s;&|<>()]"""
_WORD = rf"(?:{_PIECE})++"
_REDIRECTION = rf"[0-9&]?[<>]+[&|]?[ \t]*(?:{_WORD})?"
_ARRAY = rf"(?P<array>\w+\+?=)\((?P<items>(?:\s|#[^\n]*|{_WORD})*+)\)"
_TOKEN = re.compile(
    rf"\\\n|#[^\n]*|{_ARRAY}|(?P<redirection>{_REDIRECTION})|(?P<end>[;&|\n()]+)|(?P<word>{_WORD})", re.DOTALL
)
_HERE_DOCUMENT = re.compile(r"""((?<![<\w])<<-?[ \t]*["'\\]?([A-Za-z]\w*).*\n)(?s:.*?^\t*\2$|.*)""", re.MULTILINE)
_PIECES = re.compile(_PIECE, re.DOTALL)
_IN_QUOTES = re.compile(rf'\\[$`"\\\n]|{_SUBSTITUTION}|{_VARIABLE}')
_EXPANSION = re.compile(r"\$\{?(\w+|[@*])(?:(:?)[-=]([^$`}]*))?\}?")


def commands(script: str) -> Iterator[tuple[list[str], bool]]:
    """Each command's words as they are written, without comments and redirections, and whether it writes a file."""
    words, writes = list[str](), False
    for token in _TOKEN.finditer(_HERE_DOCUMENT.sub(r"\1", f"{script}\n")):
        if token["array"]:  # It becomes a variable with spaces between the items.
            items = (each["word"] for each in _TOKEN.finditer(token["items"]) if each["word"])
            words.append(_without_append(token["array"] + "".join(f"\\ {item}" for item in items)))
        elif token["word"]:
            words.append(_without_append(token["word"]))
        elif token["redirection"]:
            writes |= not re.search(r"<|>&|/dev/", token["redirection"])
        elif token["end"] and words:
            yield words, writes
            words, writes = [], False


def _without_append(word: str) -> str:
    return re.sub(r"^(\w+)\+=", r"\1=${\1}", word)


def expand(word: str, variables: Mapping[str, str], arguments: Sequence[str] = ()) -> list[str]:
    """The words that one becomes. `arguments` are the script's, from $0 on."""
    if word.strip('"') in ("$@", "${@}"):
        return list(arguments[1:])
    word = re.sub(r'^"?\$\{(\w+)\[[@*]\]\}"?$', r"${\1}", word)
    known = {**variables, **{str(index): each for index, each in enumerate(arguments)}}
    known |= dict.fromkeys("@*", " ".join(arguments[1:]))
    words, is_quoted = [""], False
    for piece in _PIECES.findall(word):
        if piece[0] in "'\"" and len(piece) > 1:
            is_quoted, inner = True, piece[1:-1]
            words[-1] += inner if piece[0] == "'" else _IN_QUOTES.sub(lambda match: _value(match[0], known), inner)
        elif (value := _value(piece, known)).startswith(UNKNOWN) or piece[0] != "$":
            words[-1] += value
        else:
            first, *rest = re.split(r"\s+", value)
            words[-1:] = [words[-1] + first, *rest]
    return [limited(each) for each in words if each or is_quoted]


def limited(word: str) -> str:
    return word if len(word) <= MAX_WORD else f"{word[:100]}{UNKNOWN}..."


def _value(piece: str, variables: Mapping[str, str]) -> str:
    if len(piece) == 1:
        return piece
    if piece[0] == "\\":
        return piece[1].strip("\n")
    if match := _EXPANSION.fullmatch(piece):
        name, unless_empty, default = match.groups()
        value = variables.get(name)
        if default is not None and (value is None or (unless_empty and not value)):
            return default.strip("'\"")
        if value is not None:
            return value
    return UNKNOWN + piece
