"""Recognises the small text files that tools leave in place of a large file."""

import re

SIZES = range(60, 200)  # of a pointer, in bytes

_POINTERS = {
    "Git LFS": re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n"),
    "git-annex": re.compile(rb"(/|(\.\./)*\.git/)annex/objects/"),
}


def pointer_tool(data: bytes) -> str | None:
    """The tool whose pointer this is, if it is one."""
    return next((tool for tool, start in _POINTERS.items() if start.match(data)), None)
