"""Runs tritonctl in this process, and writes the files that it is run on."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import typer
from typer.testing import CliRunner

from triton_operator.cli.main import app

TRITONCTL = typer.main.get_command(app)
CODE = "class TritonPythonModel:\n    pass\n"
CONFIG = """backend: "python"
input { name: "N" data_type: TYPE_FP32 dims: 4 }
output { name: "y" data_type: TYPE_FP32 dims: 4 }
"""


def tritonctl(*arguments: object, stdin: str | bytes | None = None) -> Any:
    """An exception that would print a traceback fails the test."""
    # Building the command takes longer than most runs of it, and CliRunner would build it again each time.
    with mock.patch("typer.testing._get_command", return_value=TRITONCTL):
        return CliRunner().invoke(app, [str(each) for each in arguments], input=stdin, catch_exceptions=False)


def run(*arguments: object, exit_code: int = 0) -> Any:
    result = tritonctl(*arguments)
    assert result.exit_code == exit_code, result.output
    return result


def lint(path: object = "-", stdin: str | bytes | None = None) -> list[dict]:
    result = tritonctl("lint", "--output", "json", path, stdin=stdin)
    diagnostics = json.loads(result.stdout)
    assert result.exit_code == any(diagnostic["severity"] == "error" for diagnostic in diagnostics)
    return diagnostics


def severities_and_rules(diagnostics: list[dict]) -> list[str]:
    return [f"{diagnostic['severity']} {diagnostic['rule']}" for diagnostic in diagnostics]


def write(folder: Path, files: Mapping[str, str | bytes]) -> Path:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def model(name: str, config: str = CONFIG) -> dict[str, str]:
    return {f"{name}/config.pbtxt": config, f"{name}/1/model.py": CODE}


def ensemble(name: str, member: str) -> dict[str, str]:
    maps = 'input_map { key: "N" value: "N" } output_map { key: "y" value: "y" }'
    step = f'ensemble_scheduling {{ step {{ model_name: "{member}" model_version: -1 {maps} }} }}'
    return {f"{name}/config.pbtxt": CONFIG.replace('backend: "python"', 'platform: "ensemble"') + step}
