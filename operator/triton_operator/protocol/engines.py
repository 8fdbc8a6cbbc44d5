"""The LLM engines that fill a GPU's memory, and the signs that a Python model runs one."""

import re

VLLM = "vllm"
TENSORRT_LLM = "tensorrtllm"

_PACKAGES = {"vllm": VLLM, "tensorrt_llm": TENSORRT_LLM}
_IMPORT = re.compile(rf"^[ \t]*(?:from|import)[ \t]+({'|'.join(_PACKAGES)})\b", re.MULTILINE)


def imported_by(code: str) -> set[str]:
    return {_PACKAGES[package] for package in _IMPORT.findall(code)}
