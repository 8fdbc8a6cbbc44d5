"""Runs the commands of docs/tutorial.md, and compares what they print with what the page shows."""

import os
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text()

# The fixtures stand in for these, since other tests share the sandbox.
SETUP_AND_TEARDOWN = [
    "make install",
    ". .venv/bin/activate",
    "triton-sandbox up",
    'eval "$(triton-sandbox env)"',
    "triton-sandbox down",
]
COMMAND_AND_OUTPUT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
POD = re.compile(r"\btutorial-[a-z0-9]+-[a-z0-9]{5}\b")
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:]+Z|\b(\d+[ms]){1,2}$", re.MULTILINE)


def code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def normalized(text):
    """The text without what differs between runs: pod names, times, and the widths of columns."""
    text = TIME.sub("TIME", POD.sub("POD", text))
    return "".join(" ".join(line.split()) + "\n" for line in text.splitlines())


def pattern_of(shown):
    """A line of `...` matches any number of lines, and `...` within a line matches any text on that line."""
    return "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(re.escape(part.strip()) for part in line.split("...")) + r"\n"
        for line in normalized(shown).splitlines()
    )


def test_the_page_shows_the_manifest_that_it_applies():
    (excerpt,) = code_blocks("yaml")
    assert excerpt.rstrip(" .\n") in (ROOT / "examples/tutorial/scaler.yaml").read_text()


def test_only_starting_and_stopping_the_sandbox_is_not_run():
    assert "".join(code_blocks("sh")).splitlines() == SETUP_AND_TEARDOWN


@pytest.mark.skipif(not shutil.which("curl") and not os.environ.get("CI"), reason="the tutorial needs curl")
def test_the_commands_print_what_the_page_shows(shell):
    steps = [step for block in code_blocks("console") for step in COMMAND_AND_OUTPUT.findall(block)]
    assert len(steps) == PAGE.count("\n$ ")

    pods = set()
    for command, shown in steps:
        printed = shell(command, ROOT)
        assert re.fullmatch(pattern_of(shown), normalized(printed)), f"$ {command}\n{printed}\nThe page has:\n{shown}"
        pods.update(POD.findall(printed))
    assert len(pods) == 2, "the page says that every change is made in the same two pods"
