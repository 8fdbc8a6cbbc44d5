"""Each folder of the corpus gives the result that its manifest states."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from google.protobuf import text_format

from tests.cli import corpus
from tests.cli.commands import CODE, lint, severities_and_rules, tritonctl, write
from triton_operator.modelconfig import ConfigError, ModelConfig, parse, to_text

# The rule and the words that match each conformance case's reason, by the start of its name.
REASONS = {
    "batch_input_unknown": "batch-input: no such input",
    "batch_input": "batch-input: exactly one",
    "batch_output_unknown": "batch-output: no such input",
    "batch_output": "batch-output: exactly one",
    "control_kind": "sequence-control: carried twice",
    "control_tensor": "sequence-control: no values",
    "default_priority": "priority-level: default_priority_level",
    "ensemble_has_backend": "ensemble-setting: backend",
    "ensemble_inconsistent_shape": "ensemble-tensor: two shapes",
    "ensemble_invalid_batch": "ensemble-batch-size: batches of only",
    "ensemble_invalid_decoupled": "ensemble-decoupled: outputs",
    "ensemble_invalid_output": "ensemble-mapping: does not have",
    "ensemble_model_warm": "ensemble-setting: model_warmup",
    "ensemble_no_input": "ensemble-step: no input_map",
    "ensemble_no_output": "ensemble-step: no output_map",
    "ensemble_no_required": "ensemble-version: version 2",
    "ensemble_no_step": "ensemble-step: no step",
    "ensemble_non_existing": "ensemble-member: not in the repository",
    "ensemble_output_to": "ensemble-flow: written twice",
    "ensemble_redundant": "ensemble-flow: nothing reads",
    "ensemble_scheduling": "ensemble-platform: ensemble_scheduling",
    "ensemble_tensor_to": "ensemble-flow: nothing reads",
    "ensemble_unreachable_input": "ensemble-flow: no step reads",
    "ensemble_unreachable_output": "ensemble-flow: never produced",
    "invalid_cpu": "instance-gpus: KIND_CPU",
    "missing_datatype": "tensor-incomplete: no data_type",
    "preserve_ordering": "preserve-ordering: preserve_ordering",
    "priority_level": "priority-level: priority_queue_policy",
    "reshape_elementcount": "reshape: numbers of elements",
    "reshape_nobatch_empty": "reshape-scalar: scalar",
    "reshape_nobatch_variable": "reshape: -1 entries",
    "reshape_variable": "reshape: -1 entries",
    "reshape_": "tensor-dims: of 0 in reshape",
    "zerodims": "tensor-dims: of 0 in dims",
}


def test_real_configs() -> None:
    for row in corpus.rows("configs"):
        path = corpus.folder("configs") / row["file"]
        diagnostics = {diagnostic["rule"]: diagnostic for diagnostic in lint(path)}
        if row["class"] == "parses":
            assert not diagnostics.keys() & {"syntax", "template"}, path
            by_protobuf = text_format.Parse(path.read_text(), ModelConfig())
            assert text_format.Parse(to_text(parse(path.read_bytes())), ModelConfig()) == by_protobuf, path
        elif row["class"] == "template":
            placeholders = re.findall(r"\$\{\w+\}", re.sub("#.*", "", path.read_text()))
            assert all(each in diagnostics["template"]["message"] for each in placeholders), path
            assert "template" in diagnostics, path
        else:
            assert diagnostics["syntax"]["line"], path
            assert diagnostics["syntax"]["message"].startswith("column "), path


def test_conformance_cases_are_refused_for_their_reason(tmp_path: Path) -> None:
    for row in corpus.rows("invalid"):
        repository = shutil.copytree(corpus.folder("invalid") / row["case"], tmp_path / row["case"])
        for version in repository.glob("*/[0-9]"):
            write(version, {"model.py": CODE})
        reason = next(reason for start, reason in REASONS.items() if row["case"].startswith(start))
        rule, words = reason.split(": ")
        errors = [diagnostic for diagnostic in lint(repository) if diagnostic["severity"] == "error"]
        assert any(diagnostic["rule"] == rule and words in diagnostic["message"] for diagnostic in errors), (
            row,
            errors,
        )


def test_whatever_either_parser_reads_is_read() -> None:
    for row in corpus.rows("syntax"):
        data = (corpus.folder("syntax") / row["file"]).read_bytes()
        if "reads" in (row["python_parser"], row["triton_parser"]) or row["file"] == "bom.pbtxt":
            assert text_format.Parse(to_text(parse(data)), ModelConfig()) == parse(data), row
        else:
            with pytest.raises(ConfigError) as caught:
                parse(data)
            assert row["triton_parse_error"].startswith(f"{caught.value.line}:"), row


@pytest.mark.parametrize(
    ("mistake", "severity_and_rule", "words"),
    [
        ("warmup-batch-size-meant-count", "error warmup-batch-size", "batch_size: 1 and count: 256"),
        ("warmup-batch-size-zero", "warning warmup-skipped", "skips"),
        ("preferred-batch-without-max", "error preferred-batch-size", "max_batch_size"),
        ("dynamic-batching-without-max", "warning never-batches", "max_batch_size"),
        ("host-gpu-number", "warning gpu-number", "GPU 5"),
        ("ensemble-no-version-folder", "warning no-version", "creates the folder"),
        ("unfilled-placeholder", "error template", "${batch_limit}"),
        ("model-nested-too-deep", "error nested-too-deep", "echo/download/"),
        ("stray-folder-stops-server", "warning stray-folder", "notes/"),
    ],
)
def test_reported_mistakes(mistake: str, severity_and_rule: str, words: str) -> None:
    folder = corpus.folder("mistakes") / mistake
    diagnostics = lint(folder / "wrong")
    assert severities_and_rules(diagnostics) == [severity_and_rule]
    assert words in diagnostics[0]["message"]
    assert lint(folder / "mended") == []
    assert lint(stdin=tritonctl("import", folder / "mended", "--image", "triton").stdout) == []


@pytest.mark.parametrize(
    ("report", "findings", "words", "resources"),
    [
        ("bls-side-file", [], "", [["outer", "inner"]]),
        ("bls-load-model", ["warning model-control"], "unload_model", [["front", "inner"]]),
        ("env-shared-parent", ["warning outside-file"], "env.tar.gz", [["gain"]]),
        ("env-relative", ["error environment-path"], "$$TRITON_MODEL_DIRECTORY/env.tar.gz", [["gain"]]),
        ("vllm-json", ["error model-file"], "Move model.json", [["chat"]]),
        ("sequence-replicas", [], "", [["count"]]),
        ("version-minus-one-all", ["warning version-name"], "for version -1", [["twice"]]),
        ("config-template-only", ["error config-template"], "config_template.pbtxt", [["twice"]]),
        ("import-litter", [], "", [["twice"]]),
    ],
)
def test_reported_repositories(report, findings, words, resources):
    folder = corpus.folder("reports") / report / "models"
    diagnostics = lint(folder)
    assert severities_and_rules(diagnostics) == findings
    assert all(words in each["message"] for each in diagnostics)
    printed = tritonctl("import", folder, "--image", "triton", "--uri", "pvc://models").stdout
    assert [list(each["spec"]["models"]) for each in yaml.safe_load_all(printed)] == resources


@pytest.mark.parametrize(
    ("report", "flags", "change", "findings"),
    [
        ("import-litter", [], {}, []),
        ("env-shared-parent", ["--uri", "s3://models"], {}, []),
        ("vllm-json", [], {}, ["error model-file"]),
        ("vllm-json", ["--gpus", "0"], {}, ["error model-file", "warning no-gpu"]),
        ("sequence-replicas", [], {"replicas": 2}, ["warning sequence-affinity"]),
        ("version-minus-one-all", [], {}, ["warning version-ignored"]),
    ],
)
def test_manifests_of_reported_repositories(report, flags, change, findings):
    printed = tritonctl("import", corpus.folder("reports") / report / "models", "--image", "triton", *flags).stdout
    manifest = yaml.safe_load(printed)
    manifest["spec"] |= change
    assert sorted(severities_and_rules(lint(stdin=json.dumps(manifest)))) == findings
