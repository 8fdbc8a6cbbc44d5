"""Running tritonctl in this process, on files that a test writes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from typer.testing import CliRunner

from triton_operator.cli.main import app

CODE = "class TritonPythonModel:\n    pass\n"
CONFIG = """backend: "python"
input { name: "N" data_type: TYPE_FP32 dims: 4 }
output { name: "y" data_type: TYPE_FP32 dims: 4 }
"""


def tritonctl(*arguments: object, stdin: str | bytes | None = None) -> Any:
    """An exception that would be a traceback fails the test."""
    return CliRunner().invoke(app, [str(each) for each in arguments], input=stdin, catch_exceptions=False)


def lint(path: object = "-", stdin: str | bytes | None = None) -> list[dict]:
    result = tritonctl("lint", "--output", "json", path, stdin=stdin)
    notes = json.loads(result.stdout)
    assert result.exit_code == any(note["severity"] == "error" for note in notes)
    return notes


def verdicts(notes: list[dict]) -> list[str]:
    return [f"{note['severity']} {note['rule']}" for note in notes]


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
