"""tritonctl lint on configs, model folders and repositories."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.commands import CONFIG, ensemble, lint, model, severities_and_rules, tritonctl, write

WARNING = CONFIG + "dynamic_batching {}\n"
ERROR = CONFIG + "max_batch_size: -1\n"


@pytest.mark.parametrize(
    ("config", "flags", "status"),
    [
        (CONFIG, ["--strict"], 0),
        (WARNING, [], 0),
        (WARNING, ["--strict"], 1),
        (ERROR, [], 1),
        (CONFIG, ["-o", "xml"], 2),
    ],
)
def test_exit_status(config: str, flags: list[str], status: int) -> None:
    assert tritonctl("lint", *flags, "-", stdin=config).exit_code == status


def test_a_path_with_nothing_to_lint_is_a_usage_error(tmp_path: Path) -> None:
    assert tritonctl("lint").exit_code == 2
    assert tritonctl("lint", tmp_path / "absent").exit_code == 2
    result = tritonctl("lint", write(tmp_path, {"notes/readme.txt": ""}))
    assert result.exit_code == 2
    assert "contains no model" in result.stderr


@pytest.mark.parametrize("target", [".", "m", "m/config.pbtxt"])
def test_a_diagnostic_has_file_line_severity_rule_and_fix(tmp_path: Path, target: str) -> None:
    write(tmp_path, model("m", ERROR))
    assert lint(tmp_path / target) == [
        {
            "path": str(tmp_path / "m/config.pbtxt"),
            "line": 4,
            "severity": "error",
            "rule": "max-batch-size",
            "message": "m: max_batch_size is -1, but cannot be negative. Use 0 for a model that takes no batches.",
        }
    ]


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (model("2024") | {"plain/1/model.onnx": "x", "README.md": ""}, []),
        (model("a") | {"lost+found/x": "", ".git/1/x": ""}, ["warning stray-folder"] * 2),
        (model("a/download"), ["error nested-too-deep"]),
        ({"a/model.onnx": ""}, ["error no-version"]),
        (ensemble("e", "a"), ["warning no-version", "error ensemble-member"]),
        (ensemble("e", "a") | {"e/1/.keep": ""} | model("a", "junk"), ["error syntax"]),
        (model("a", CONFIG + 'metric_tags [{key: "k"}, {key: "k"}]'), ["warning key-repeated"]),
        (model("a", 'input { name: "x" dims: 1 }'), ["error tensor-incomplete"]),
        (model("a", 'input { name: "x" dims: 1 }') | {"a/1/model.py": "def auto_complete_config(): ..."}, []),
    ],
)
def test_repositories(tmp_path: Path, files: dict[str, str], wanted: list[str]) -> None:
    assert severities_and_rules(lint(write(tmp_path, files))) == wanted


def test_a_lone_model_is_not_checked_against_a_repository(tmp_path: Path) -> None:
    write(tmp_path, ensemble("e", "elsewhere") | {"e/1/.keep": "", "x/config.pbtxt": 'name: "y"'})
    assert lint(tmp_path / "e") == lint(tmp_path / "x/config.pbtxt") == []


def test_circular_links_and_pipes_do_not_stop_it(tmp_path: Path) -> None:
    write(tmp_path, model("m"))
    (tmp_path / "m/1/circle").symlink_to(tmp_path / "m")
    (tmp_path / "m/broken").symlink_to("nowhere")
    os.mkfifo(tmp_path / "m/1/pipe")
    assert severities_and_rules(lint(tmp_path)) == ["warning broken-link", "error broken-link"]


def test_a_huge_file_is_refused() -> None:
    assert severities_and_rules(lint(stdin=b" " * (9 << 20))) == ["error too-large"]


def test_control_characters_in_a_config_are_escaped() -> None:
    result = tritonctl("lint", "-", stdin=r'metric_tags { key: "[red]\033[2J\n" }')
    assert result.stdout.count("\n") == 2
    assert r'"[red]\x1b[2J\n"' in result.stdout


def test_the_real_command_lints_a_repository_without_the_heavy_imports(tmp_path: Path) -> None:
    write(tmp_path, model("größe", ERROR))
    command = [sys.executable, "-X", "importtime", "-c", "from triton_operator.cli.main import main; main()"]
    done = subprocess.run(
        [*command, "lint", tmp_path], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}, timeout=60
    )
    assert done.returncode == 1
    assert "größe/config.pbtxt:4: error" in done.stdout.decode()
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "triton_operator.modelconfig" in imported
    assert not imported & {"triton_operator.api.resource", "yaml", "kopf", "kubernetes"}
