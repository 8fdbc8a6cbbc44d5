"""Finds the models that a model on the local disk needs on its server.

It sees more than the operator, which has no time to spend on computed names, and does not know about shared files.
"""

import fnmatch
import re
from collections.abc import Collection, Iterator

from triton_operator.cli.lint.disk_model import DiskModel
from triton_operator.modelconfig.rules.view import ENVIRONMENT
from triton_operator.protocol.code_scan import MAX_PYTHON_FILES, CodeScan, mentioned, named_in_settings

_BY_CLIENT = re.compile("tritonclient|/v2/models/")
_LIST = re.compile(r"""["']([\w.,:; -]{1,1000})["']\.split\(""")
_IN_URL = re.compile(r"/v2/models/([\w.-]+)")
_PLACEHOLDER = re.compile(r"\{[^{}\n]{0,80}\}|%[sd]")
_FORMAT = re.compile(rf"""["']((?:[\w.-]|{_PLACEHOLDER.pattern}){{1,128}})["']""")
_PREFIX = re.compile(r"""["']([\w.-]{1,128})["']\s{0,80}\+""")
_SUFFIX = re.compile(r"""\+\s{0,80}["']([\w.-]{1,128})["']""")
_CONSTANT = re.compile(r"""^[ \t]*([\w.]{1,80}) = ["']([\w.-]{1,128})["']""", re.MULTILINE)
_JOINED = re.compile(r"""["']([_.-])["']\.join\([(\[]["']([\w.-]{1,128})["'],""")
_MIN_FIXED_LENGTH = 3
_NAME_ARGUMENT = re.compile(r"InferenceRequest\((?:[^()]|\([^()]{0,200}\)){0,400}?\bmodel_name ?= ?([^,\n]{1,200})")
_AT_RUN_TIME = re.compile(r"as_numpy|\.parameters\(\)|environ|getenv")
_NAME_FROM_ENVIRONMENT = re.compile(r"""(?:environ|getenv)\S{0,6}["']\w{0,80}MODELS?(?:_NAMES?)?["']""")


def callees_of(name: str, on_disk: DiskModel, known: Collection[str]) -> set[str]:
    """An ensemble's members, the models that code calls, and those whose files the model reads."""
    config, code = on_disk.model.config, _code(on_disk)
    found = {step.model_name for step in config.ensemble_scheduling.step} | set(on_disk.neighbours)
    if ENVIRONMENT in config.parameters or "InferenceRequest" in code:  # The call itself may be in a package.
        found.update(mentioned(code, known))
    if _BY_CLIENT.search(code) or CodeScan.of(code).calls:
        settings = [text for path, text in on_disk.model.folder.texts.items() if not path.endswith(".py")]
        settings += [parameter.string_value for parameter in config.parameters.values()]
        found.update(mentioned(code, known), named_in_settings("\n".join([*settings, *_LIST.findall(code)]), known))
        found.update(_IN_URL.findall("\n".join([code, *settings])))
        found.update(filter(re.compile("|".join(set(_name_patterns(code)))).fullmatch, known))
    return found.intersection(known) - {name}


def seen_by_operator(on_disk: DiskModel, known: Collection[str]) -> set[str]:
    """The callees that the operator finds by itself, with an agent of any release."""
    config = on_disk.model.config
    found = {step.model_name for step in config.ensemble_scheduling.step}
    found.update(parameter.string_value for parameter in config.parameters.values())
    if sum(path.endswith(".py") for path in on_disk.model.files or ()) <= MAX_PYTHON_FILES:
        found.update(mentioned(_code(on_disk), known))
    return found


def has_unknown_callee(name: str, on_disk: DiskModel, known: Collection[str]) -> bool:
    """Whether the code makes a call to a name that none of its files has, or that it gets at run time."""
    code = _code(on_disk)
    if "InferenceRequest" not in code or not (scan := CodeScan.of(code)).calls:
        return False
    if len(_NAME_ARGUMENT.findall(code)) != len(scan.callees) and _NAME_FROM_ENVIRONMENT.search(code):
        return True
    if not scan.callees and not callees_of(name, on_disk, known) - set(on_disk.neighbours):
        return True
    expressions = " ".join(_NAME_ARGUMENT.findall(code))
    assignments = re.findall(r"^[ \t]*([\w.]+) = (.*)", code, re.MULTILINE)
    for _ in range(3):  # This follows the variables in the name's expression back to their values.
        variables = set(re.findall(r"(?<![\w.\"'])(?:self\.)?\w+", expressions))
        expressions = " ".join([expressions, *(value for target, value in assignments if target in variables)])
    return bool(_AT_RUN_TIME.search(expressions))


def _code(on_disk: DiskModel) -> str:
    return "\n".join(text for path, text in on_disk.model.folder.texts.items() if path.endswith(".py"))


def _name_patterns(code: str) -> Iterator[str]:
    """Regular expressions for names that are put together, as in f"ranker_{language}" and "ranker_" + language."""
    constants = {f"{{{name}}}": value for name, value in _CONSTANT.findall(code) if name.isupper()}
    patterns = [_PLACEHOLDER.sub(lambda match: constants.get(match[0], "*"), text) for text in _FORMAT.findall(code)]
    patterns += [f"{text}*" for text in _PREFIX.findall(code)] + [f"*{text}" for text in _SUFFIX.findall(code)]
    patterns += [f"{first}{separator}*" for separator, first in _JOINED.findall(code)]
    return (fnmatch.translate(each) for each in patterns if len(each.replace("*", "")) >= _MIN_FIXED_LENGTH)
