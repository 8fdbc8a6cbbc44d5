"""Real configs from other projects. They are not ours to ship, so TRITON_CORPUS names their folder."""

import csv
import os
from pathlib import Path

import pytest


def folder(name: str) -> Path:
    if not (root := os.environ.get("TRITON_CORPUS")):
        pytest.skip("TRITON_CORPUS is not set")
    return Path(root) / name


def rows(name: str) -> list[dict[str, str]]:
    with (folder(name) / "manifest.tsv").open(newline="") as file:
        found = list(csv.DictReader(file, delimiter="\t"))
    assert found
    return found
