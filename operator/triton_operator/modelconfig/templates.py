"""Recognise a config that is really a template, so that one error can list all its placeholders.

Many published configs are meant to pass through envsubst, Jinja or sed first. The parser would stop at the
first placeholder, and report it as a bad integer.
"""

import re
from collections.abc import Iterable

from triton_operator.modelconfig.findings import ConfigError
from triton_operator.modelconfig.tokens import STRING

_MARKED = r"\$\{[^{}\n]{1,100}\}|\{\{[^{}\n]{1,100}\}\}"
_IN_STRING = re.compile(_MARKED)
_SED_STRING = re.compile(r"\#[A-Za-z_]\w*")
_SCAN = re.compile(
    rf"""(?P<string>{STRING})
       | (?P<placeholder>
             {_MARKED} | \{{%[^\n]{{1,200}}?%\}} | \$[A-Za-z_]\w* | @\w{{1,100}}@ | %\(\w{{1,100}}\)[sd]
           | (?<=_)\#[A-Za-z]\w* | \#[A-Za-z_]\w{{0,100}}(?=[,\]])
           | <[A-Za-z_][\w-]{{0,100}}> | \{{[A-Za-z_]\w{{0,100}}\}}
         )
       | \#.*
       | (?P<field>\w++)[ \t]*+:
       | (?P<capitals>[A-Z_][A-Z0-9_]{{2,}}\b)
       | \w+""",
    re.VERBOSE,
)
# In any other field, a word in capitals is more likely a misspelt value than a placeholder.
_TAKES_NUMBERS = re.compile(r"(size|count|dims?|shape|seconds|gpus|levels?|versions?|sequences)$")


def placeholders_in(value: str) -> list[str]:
    return _IN_STRING.findall(value)


def describe(placeholders: Iterable[str]) -> str:
    return f"this is a template, with unfilled placeholders: {', '.join(dict.fromkeys(placeholders))}"


def explain(text: str) -> ConfigError | None:
    """Return the error for text that does not parse, if placeholders outside its strings are the reason."""
    found: list[str] = []
    first = None
    field = ""
    for match in _SCAN.finditer(text):
        word = match.group()
        if match.lastgroup == "field":
            field = match["field"]
        elif match.lastgroup == "string":
            found += [word[1:-1]] if _SED_STRING.fullmatch(word[1:-1]) else placeholders_in(word)
        elif match.lastgroup == "placeholder" or (match.lastgroup == "capitals" and _is_placeholder(word, field)):
            found.append(word)
            first = first or match
    if first is None:
        return None
    return ConfigError(
        f"{describe(found)}. Put a value in place of each.",
        rule="template",
        line=text.count("\n", 0, first.start()) + 1,
        column=first.start() - text.rfind("\n", 0, first.start()),
    )


def _is_placeholder(word: str, field: str) -> bool:
    return bool(_TAKES_NUMBERS.search(field)) and not word.startswith(("TYPE_", "KIND_"))
