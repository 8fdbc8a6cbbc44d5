"""Triton's errors, cut down to their cause."""

import re

LONGEST = 1500

_PREAMBLE = re.compile(r"^(load failed for model '[^']*': |failed to load '[^']*', )")
_IMPORT_FRAME = re.compile(r"<frozen importlib\S*>\(\d+\): \S+")
_LOGGED_ERROR = re.compile(r"^(?:E\d{4} \S+|\S+Z E) +\d+ \S+\] (.*)$", re.MULTILINE)


def says_nothing(error: str) -> bool:
    """For a config that it refuses, Triton puts the cause in its log alone."""
    return "failed to poll" in error


def load_cause(model: str, error: str, log: str) -> str:
    logged = [line.strip('"') for line in _LOGGED_ERROR.findall(log) if model in line]
    cause = logged[-1].replace('\\"', '"').replace("\\n", " ") if logged else _PREAMBLE.sub("", error)
    cause = " ".join(_IMPORT_FRAME.sub("", cause).split()).rstrip(";. ")
    return f"{cause[:LONGEST]}{'..' if len(cause) > LONGEST else ''}."
