"""What the text of a model's files says about other models. Triton's config has no field for that.

The agent, the controller and tritonctl all search with these functions, so that they agree. They only match text,
because the controller must not spend time on parsing a user's code.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

UTILS = "triton_python_backend_utils"
MAX_PYTHON_FILES = 256  # An agent searches no more in a source, since a model may include a whole Python environment.
LARGEST_SETTINGS = 64 * 1024  # A larger file is data, such as a vocabulary that has every word.

# The ways in which code can change which models are loaded, other than by loading one as it is on the disk.
UNLOADS = "unloads"
OVERRIDES = "overrides"
USES_API = "api"

_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".env", ".properties", ".csv", ".txt")
_NOT_SETTINGS = re.compile(r"(.*/)?(requirements|readme|license|vocab|merges|labels|tokenizer|special_tokens)[^/]*")
_COMMENT = re.compile(r"^[ \t]*#.*| #[^\n#\"']*$", re.MULTILINE)
_WORD = re.compile(r"[\w./-]+")  # With the slash, a path that leads through a model's folder is not its name.
_ALIAS = re.compile(rf"{UTILS}[ \t]+as[ \t]+(\w{{1,40}})")
_IMPORTED = re.compile(rf"from[ \t]+{UTILS}[ \t]+import[ \t]*(\([^)]{{0,2000}}|.{{0,2000}})")
_CONTROL = re.compile(r"(?<![\w.])(?:([\w.]{1,80})\.)?(load_model|unload_model)\(([^()]{0,300})")
_NAME = r"""["']([\w.-]{1,128})["']\s{0,80}(?:[,)]|$)"""
_MAKES_REQUEST = re.compile(r"InferenceRequest(?: ?\(|,\s{0,80}model_name ?=)|= ?[\w.]{0,80}InferenceRequest\r?$", re.M)
_REQUEST = re.compile(rf"InferenceRequest\((?:(?!\n\n)[^()]|\([^()]{{0,200}}\)){{0,400}}?\bmodel_name ?= ?{_NAME}")
_FIRST_NAME = re.compile(rf"\s*(?:model_name ?= ?)?{_NAME}")


@dataclass(frozen=True)
class CodeScan:
    """What some Python files do with other models."""

    calls: bool = False  # They make BLS calls, or load a model.
    callees: tuple[str, ...] = ()  # These names are written in the calls themselves.
    control: tuple[str, ...] = ()  # UNLOADS, OVERRIDES and USES_API
    in_settings: tuple[str, ...] = ()  # An agent has found these models' names in the settings files beside them.

    @staticmethod
    def of(code: str) -> "CodeScan":
        code = _COMMENT.sub("", code)
        owners = {UTILS, *_ALIAS.findall(code)}
        imports = " ".join(_IMPORTED.findall(code))
        imported = set(re.findall(r"\w+", imports))
        calls = bool(_MAKES_REQUEST.search(code)) or "InferenceRequest as " in imports
        callees, control = set(_REQUEST.findall(code)), set()
        for owner, function, arguments in _CONTROL.findall(code):
            if owner in owners or (not owner and function in imported):
                calls = True
                callees.update(match.groups() if (match := _FIRST_NAME.match(arguments)) else ())
                if function == "unload_model":
                    control.add(UNLOADS)
                elif re.search(r",\s*\S", arguments):
                    control.add(OVERRIDES)
            elif "client" in owner.lower() and "tritonclient" in code:
                control.add(USES_API)
        return CodeScan(calls, tuple(sorted(callees)), tuple(sorted(control)))

    @staticmethod
    def merged(scans: Iterable["CodeScan"]) -> "CodeScan":
        scans = list(scans)
        return CodeScan(
            any(scan.calls for scan in scans),
            tuple(sorted({name for scan in scans for name in scan.callees})),
            tuple(sorted({way for scan in scans for way in scan.control})),
            tuple(sorted({name for scan in scans for name in scan.in_settings})),
        )


def mentioned(code: str, models: Iterable[str]) -> list[str]:
    """The models whose names Python code quotes, and which it may therefore call."""
    return [name for name in models if f'"{name}"' in code or f"'{name}'" in code]


def is_settings(path: str, size: int) -> bool:
    """Whether code may read the names of its callees, or paths, from this file."""
    path = path.lower()
    return path.endswith(_SETTINGS_SUFFIXES) and size <= LARGEST_SETTINGS and not _NOT_SETTINGS.fullmatch(path)


def named_in_settings(text: str, models: Iterable[str]) -> list[str]:
    """Names need no quotes in a settings file or a parameter, so use this only for a model that makes calls."""
    words = set(_WORD.findall(_COMMENT.sub("", text)))
    return [name for name in models if name in words]
