"""tritonctl lint on manifests: kubectl's reading of YAML, the API server's checks, and the controller's."""

import json
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cli.commands import lint, severities_and_rules, tritonctl, write

HEAD = """\
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata: {name: demo}
spec:
  server: {image: triton}
  models:
    m:
"""
SOURCE = "source: {uri: pvc://models/m}\n"
INLINE = "files: {1/model.py: {inline: pass}}\n"


def manifest(model: str) -> str:
    """The model's first line is line 8."""
    return HEAD + textwrap.indent(model, " " * 6) + "\n"


WARMUP = manifest(f"{SOURCE}config:\n  max_batch_size: 0\n  model_warmup:\n    - name: größe\n      batch_size: 256")


@pytest.mark.parametrize(
    ("text", "line", "severity_and_rule", "words"),
    [
        (WARMUP, 13, "error warmup-batch-size", "count: 256"),
        (manifest(f"{INLINE}configPbtxt: |\n  name: 'm'\n  max_batch_size: -1"), 11, "error max-batch-size", "m: "),
        (manifest(f"{SOURCE}configPbtxt: |\n\n  max_batch_size: x"), 11, "error syntax", "line 2, column 17"),
        (
            manifest(f"{SOURCE}configPbtxt: |\n  max_batch_size: 1\nconfig:\n  max_batch_size: -1"),
            12,
            "error max-batch-size",
            "-1",
        ),
        (manifest(f"{INLINE}version: 2"), 9, "error version-missing", "has only 1"),
        (manifest("files: {model.py: {inline: pass}}"), 7, "error no-version", "1/model.py"),
        (manifest(f"{SOURCE}config:\n  input:\n    - name: y"), 11, "error schema", 'write "y"'),
        (manifest(f"{SOURCE}config:\n  metric_tags: {{N: a}}"), 10, "error unquoted", "as false"),
        (manifest(f"{SOURCE}config:\n  cc_model_filenames: {{8.0: a}}"), 10, "error unquoted", '"8.0"'),
        (manifest(f"{SOURCE}config:\n  dynamic_batching:"), 10, "warning no-value", "{}"),
        (manifest(f"{SOURCE}config:\n  maxBatchSize: 1"), 10, "error schema", "max_batch_size"),
        (manifest(f"{SOURCE}config:\n  instance_group:\n    - gpus: [1]"), 11, "error no-gpu", "nvidia.com/gpu"),
        (manifest(f"{SOURCE}configUnset: [batching]\nconfigPbtxt: ''"), 9, "error unset", "batching"),
        (manifest(f"{SOURCE}max_batch_size: 1"), 9, "error schema", "under config"),
        (manifest(f"{SOURCE}verison: 1"), 9, "error schema", "Did you mean version?"),
        (manifest(f"{SOURCE}version: '1'"), 9, "error schema", "integer"),
        (manifest(f"{SOURCE}{SOURCE}"), 9, "warning key-repeated", "source"),
        (manifest("source: {uri: 'ftp://b/m'}"), 8, "error schema", "pvc://NAME/PATH"),
        (manifest(SOURCE).replace("{image: triton}", "{}"), 5, "error schema", "spec.server.image is missing"),
        (manifest(SOURCE).replace("demo", "My_Model"), 3, "error schema", "lower-case"),
        (manifest(SOURCE).replace("v1alpha1", "v1"), 1, "error schema", "v1alpha1"),
        (manifest(SOURCE).replace("  server", "\tserver"), 5, "error yaml", "Indent with spaces"),
        (manifest("source: {{ .Values.source }}"), 8, "error yaml", "template"),
        (manifest("source: *absent"), 8, "error yaml", "&absent"),
        (manifest("source: \x07"), 8, "error yaml", "control character"),
        (manifest(SOURCE).replace("kind: ", "kind:\xa0"), 3, "error yaml", "no-break space"),
        ("", None, "warning empty", "is empty"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else None,
)
def test_finding(text: str, line: int | None, severity_and_rule: str, words: str) -> None:
    diagnostics = lint(stdin=text)
    assert severities_and_rules(diagnostics) == [severity_and_rule]
    assert diagnostics[0]["line"] == line
    assert words in diagnostics[0]["message"]


def test_a_gpu_number_is_an_error_in_a_resource_with_fewer() -> None:
    text = manifest(f"{INLINE}config: {{instance_group: [{{gpus: [5]}}]}}")
    limits = "image: triton, resources: {limits: {nvidia.com/gpu: %d}}"
    assert severities_and_rules(lint(stdin=text.replace("image: triton", limits % 1))) == ["error gpu-number"]
    assert lint(stdin=text.replace("image: triton", limits % 6)) == []


def test_an_error_that_the_sources_config_may_fix_is_not_reported() -> None:
    assert lint(stdin=WARMUP.replace("max_batch_size: 0", "backend: python")) == []


def test_documents_lists_and_other_kinds() -> None:
    other = "apiVersion: inference.networking.x-k8s.io/v1alpha2\nkind: InferenceModel\nspec: {y: n}\n"
    listed = "apiVersion: v1\nkind: List\nitems:\n- " + textwrap.indent(WARMUP, "  ").lstrip()
    diagnostics = lint(stdin=f"---\n{other}---\n---\n{WARMUP}---\n{listed}")
    assert [(diagnostic["line"], diagnostic["rule"]) for diagnostic in diagnostics] == [
        (19, "warmup-batch-size"),
        (36, "warmup-batch-size"),
    ]


def test_anchors_merge_keys_and_json() -> None:
    shared = WARMUP.replace("    m:", "    m: &m") + "    copy: {<<: *m, version: 1}\n"
    assert [diagnostic["message"].split(":")[0] for diagnostic in lint(stdin=shared)] == ["m", "copy"]
    as_json = json.dumps(yaml.safe_load(WARMUP.replace("größe", "🔥")), indent="\t")
    assert severities_and_rules(lint(stdin=as_json)) == ["error warmup-batch-size"]


def test_a_folder_of_manifests(tmp_path: Path) -> None:
    write(tmp_path, {"apps/a.yaml": WARMUP, "b.yml": manifest(SOURCE), ".github/c.yaml": "{{"})
    assert [diagnostic["path"] for diagnostic in lint(tmp_path)] == [str(tmp_path / "apps/a.yaml")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_other_encodings_and_line_endings_give_the_same_diagnostics(encoding: str) -> None:
    assert lint(stdin=WARMUP.replace("\n", "\r\n").encode(encoding)) == lint(stdin=WARMUP)


def aliases(first: str, count: int, width: int) -> str:
    rest = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * width)}]" for n in range(1, count))
    return "\n".join([f"a0: &a0 {first}", *rest])


@pytest.mark.parametrize(
    "text",
    [aliases("x", 30, 10), aliases("x" * 100_000, 4, 10), aliases("x", 300, 1), "a: " + "[" * 200_000],
    ids=["many values", "long values", "deep aliases", "deep brackets"],
)
def test_yaml_that_expands_beyond_the_limits_is_refused(text: str) -> None:
    assert severities_and_rules(lint(stdin=f"---\n{text}")) == ["error too-large"]


FULL = yaml.safe_load(WARMUP.replace("256", "1"))
FULL["spec"] |= {"rollout": {"steps": [{"pods": 1}]}, "replicas": 1}
FULL["spec"]["server"] |= {"podTemplate": {"metadata": {"labels": {}}, "spec": {"containers": [{"name": "a"}]}}}
FULL["spec"]["server"] |= {"resources": {"limits": {"nvidia.com/gpu": 1}}, "args": ["--log-verbose=1"]}
FULL["spec"]["models"]["m"] |= yaml.safe_load(INLINE) | {"configPbtxt": "", "configUnset": ["input"]}
FULL["spec"]["models"]["m"]["checks"] = [
    {"name": "c", "inputs": [{"name": "x", "datatype": "INT8", "shape": [1], "data": [1]}]}
]
JUNK = [None, True, -1, 2**70, 0.5, "", "y", "é\n", [], [None], [[]], {}, {"": {}}, {"name": []}]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data())
def test_junk_anywhere_gives_findings_and_no_traceback(data: st.DataObject) -> None:
    document = json.loads(json.dumps(FULL))
    node, key = document, data.draw(st.sampled_from(["metadata", "spec", "spec", "spec", "spec"]))
    for _ in range(data.draw(st.integers(0, 7))):
        if node[key] and isinstance(node[key], dict | list):
            node = node[key]
            key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    node[key] = data.draw(st.sampled_from(JUNK))
    text = json.dumps(document)
    refused = any(diagnostic["severity"] == "error" for diagnostic in lint(stdin=text))
    assert tritonctl("render", "-", stdin=text).exit_code == refused
