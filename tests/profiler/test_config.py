"""Model Analyzer's config format, from the text to a plan."""

import pytest
import yaml

from tests.cli import corpus
from tests.cli.commands import lint, tritonctl
from triton_operator.profiler.config import plan, sweeps
from triton_operator.profiler.config.tasks import SearchMode


def task(text, model="m", **options):
    return plan.read("job.yaml", text, **options).task(model)


def dry_run(text, *args):
    return tritonctl("profile", "--dry-run", "-f", "-", *args, stdin=text)


@pytest.mark.parametrize("models", ["a, b", "[a, b]", "{a: , b: {}}", "[a, {b: {cpu_only: true}}]"])
def test_every_form_of_profile_models(models):
    assert list(plan.read("", f"profile_models: {models}").config.profile_models) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "by_rate", "loads"),
    [
        ("concurrency: 4", False, [4]),
        ("concurrency: '16, 2,2'", False, [2, 16]),
        ("concurrency: {start: 2, stop: 8, step: 3}", False, [2, 5, 8]),
        ("request_rate: [0.5, 10]", True, [0.5, 10]),
        ("{concurrency: 4, profile_models: {m: {parameters: {request_rate: 9}}}}", True, [9]),
        ("{concurrency: 4, profile_models: {m: {parameters: {batch_sizes: 2}}}}", False, [4]),
        ("{concurrency: 4, perf_analyzer_flags: {concurrency-range: '1:3'}}", False, [1, 2, 3]),
        ("run_config_search_disable: true", False, [1]),
        ("request_rate_search_enable: true", True, []),
        ("", False, []),
    ],
)
def test_every_form_of_a_load(text, by_rate, loads):
    assert (task(text).by_rate, task(text).loads) == (by_rate, loads)


@pytest.mark.parametrize(
    ("text", "search"),
    [
        ("", SearchMode.GUIDED),
        ("run_config_search_mode: quick", SearchMode.GUIDED),
        ("run_config_search_mode: optuna", SearchMode.GUIDED),
        ("run_config_search_mode: brute", SearchMode.BRUTE),
        ("run_config_search_disable: true", SearchMode.LISTED),
        ("profile_models: {m: {model_config_parameters: {max_batch_size: 4}}}", SearchMode.LISTED),
    ],
)
def test_the_config_selects_the_search(text, search):
    assert task(text).search is search


@pytest.mark.parametrize(
    ("written", "variants"),
    [
        ("max_batch_size: [4, 8]", ["max_batch_size: 4", "max_batch_size: 8"]),
        ("dynamic_batching: {preferred_batch_size: [4, 8]}", ["dynamic_batching: {preferred_batch_size: [4, 8]}"]),
        (
            "version_policy: {specific: {versions: [[1], [2]]}}",
            [f"version_policy: {{specific: {{versions: [{n}]}}}}" for n in (1, 2)],
        ),
        (
            "instance_group: [{count: [1, 2]}, {gpus: [0, 1]}]",
            [f"instance_group: [{{count: {n}}}, {{gpus: [0, 1]}}]" for n in (1, 2)],
        ),
        ("instance_group: [[{count: 1}], [{count: 2}]]", [f"instance_group: [{{count: {n}}}]" for n in (1, 2)]),
        ("dynamic_batching: {}", ["dynamic_batching: {}"]),
        ("dynamic_batching:", ["{}"]),
        (
            "parameters: {k: {string_value: [1, '2,3']}}",
            [f"parameters: {{k: {{string_value: '{v}'}}}}" for v in ("1", "2,3")],
        ),
        (
            "{max_batch_size: [4, 8], instance_group: [{count: [1, 2]}]}",
            [f"{{max_batch_size: {size}, instance_group: [{{count: {n}}}]}}" for n in (1, 2) for size in (4, 8)],
        ),
    ],
)
def test_a_fields_type_decides_what_a_list_means(written, variants):
    assert sweeps.expand(yaml.safe_load(written)) == list(map(yaml.safe_load, variants))


def test_a_models_block_replaces_the_shared_one_and_a_budget_loosens_no_constraint():
    text = """
        latency_budget: 50
        constraints: {perf_throughput: {min: 5}}
        objectives: {perf_throughput: 0.7, perf_latency: 0.3}
        perf_analyzer_flags: {percentile: 95}
        profile_models:
          m: {constraints: {perf_latency: {max: 2.9}}, perf_analyzer_flags: {shape: "in:0:3,4"}}
    """
    own, other = task(text), task(text, "other")
    assert list(map(str, own.goal.constraints)) == ["p99 Latency at most 2.9 ms", "p99 Latency at most 50 ms"]
    assert own.goal.weights == {"perf_throughput": 0.7, "perf_latency_p99": 0.3}
    assert (own.flags.percentile, own.flags.shape) == (None, {"in:0": [3, 4]})
    assert (other.flags.percentile, other.goal.tags()) == (95, {"perf_throughput", "perf_latency_p99"})


def test_zero_is_unset_and_a_misspelt_column_gets_a_suggestion():
    assert task("{latency_budget: 0, run_config_search_max_concurrency: 0}") == task("")
    assert "did you mean perf_throughput?" in dry_run("inference_output_fields: perf_thruput").stdout


def test_server_flags_pass_unless_they_would_open_the_server():
    found = plan.read("", "triton_server_flags: {log_verbose: 1, grpc-address: 0.0.0.0, backend-config: [a, b]}")
    assert found.task("m").server_flags == ["--log-verbose=1", "--backend-config=a", "--backend-config=b"]
    assert list(found.ignored) == ["grpc-address"]


def swept(parameters):
    return f"profile_models:\n  m:\n    model_config_parameters:\n      {parameters}"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("concurrency: 1\nprofile_model: m", 2, "Did you mean profile_models?"),
        ("perf_analyzer_flags:\n  input_data: zero", 2, "Did you mean input-data?"),
        ("objectives: [perf_througput]", 1, "Did you mean perf_throughput?"),
        ("constraints:\n  perf_throughput:\n    minimum: 3", 3, "Did you mean min?"),
        ("objectives: [output_token_throughput]", 1, "tokens are not counted"),
        ("run_config_search_mode: fast", 1, "'brute', 'quick' or 'optuna'"),
        ("constraints: {perf_latency_p99: {min: 30}}", 1, "Swap min and max"),
        ("concurrency: 0", 1, "greater than or equal to 1"),
        ("concurrency: {start: 1, stop: 60000}", 1, "Use a larger step"),
        ("latency_budget: .nan", 1, "not a finite number"),
        ("concurrency: 1\nrequest_rate: 2\nprofile_models: m", 3, "Keep one"),
        ("concurrency: 1\nconcurrency: 2", 2, "given twice"),
        ("run_config_search_min_instance_count: 4\nrun_config_search_max_instance_count: 2", 1, "Swap them"),
        ("profile_models:\n  - model_name: x", 1, 'Write "- x", or "x:" above its settings'),
        ("profile_models: {name: x, concurrency: 4}", 1, 'there is no key "name"'),
        ("profile_models: {m: , concurrency: 4}", 1, "Indent a model's settings under it"),
        ("perf_analyzer_flags: {request-parameter: 'n:1.5:float'}", 1, "Write NAME:VALUE:TYPE"),
        ("profile_models: ../m", 1, "not a model's name"),
        ("filename_model_inference: ../x.csv", 1, "without a folder"),
        ("perf_analyzer_flags: {shape: 'x:1,-1'}", 1, "is not a shape"),
        ("- m", 1, "not a Model Analyzer config"),
        (swept("max_batch_sise: 4"), 4, "max_batch_size"),
        (swept("max_batch_size: '4,8'"), 4, "max_batch_size"),
        (swept("max_batch_size: []"), 4, "an empty list"),
        (swept(f"instance_group: {[{'count': list(range(1, 41))}] * 9}"), 4, "more than 1,000 variants"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_its_fix(text, line, words):
    result = dry_run(text)
    assert result.exit_code == 1
    assert f":{line}: error: " in result.stderr
    assert words in result.stderr


def test_a_dry_run_needs_only_the_file():
    text = "triton_docker_image: x\nmodel_repository: /nowhere\n" + swept(
        "instance_group: [{kind: KIND_GPU, count: [1, 2]}]"
    )
    assert dry_run(text, "--cpu").stdout.splitlines() == [
        "ignored triton_docker_image: no Docker is used",
        "m:",
        "  goal: high Throughput",
        "  concurrency: searched from 1 to 1024",
        "  items in a request: 1",
        "  m_config_default: the current config",
        "  m_config_0: 1 x CPU",
        "  m_config_1: 2 x CPU",
    ]


def test_profile_models_on_the_command_line_keeps_the_files_settings():
    output = dry_run("profile_models: {a: {parameters: {concurrency: 7}}, b: }", "--profile-models", "a").stdout
    assert ("concurrency: 7" in output, "b:" in output) == (True, False)


def test_real_configs_are_accepted():
    files = sorted(corpus.folder("analyzer").rglob("*.y*ml"))
    assert len(files) > 5
    for file in files:
        result = tritonctl("profile", "--dry-run", "-f", file)
        assert (result.exit_code, "goal: " in result.stdout) == (0, True), result.output


def test_lint_reads_the_config_inside_an_inferenceprofile():
    head = "apiVersion: triton-operator.dev/v1alpha1\nkind: InferenceProfile\nmetadata: {name: tune}\n"
    (diagnostic,) = lint(
        stdin=f"{head}spec:\n  modelRef: {{name: web}}\n  analyzerConfig: |\n    gpus: all\n    latency_budgte: 3\n"
    )
    assert (diagnostic["line"], "Did you mean latency_budget?" in diagnostic["message"]) == (8, True)
