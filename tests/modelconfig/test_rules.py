"""A small case for each rule, and similar configs that Triton serves and that must get no finding."""

import re
from pathlib import Path

import pytest

from triton_operator.modelconfig import Context, Model, check, parse, rules
from triton_operator.modelconfig.findings import FolderContents

IO = 'input { name: "x" data_type: TYPE_FP32 dims: 4 } output { name: "y" data_type: TYPE_FP32 dims: 4 }'
PYTHON = f'backend: "python" {IO}'
FILES = {"1/": 0, "1/model.py": 9}
CODE = "class TritonPythonModel:\n    pass"
COMPLETING = f"{CODE}\n    def auto_complete_config(config): config.set_max_batch_size(8)"


def case(text: str, wanted: str, *, files=FILES, code=CODE, members=None, folder=None, **context) -> object:
    """`wanted` is `SEVERITY RULE: words from the message`, or empty."""
    models = {"m": Model(parse(text), files, code, FolderContents(**folder or {}))}
    models |= {name: Model(parse(member), FILES, CODE) for name, member in (members or {}).items()}
    return pytest.param(models, Context(**context), wanted, id=wanted[:60] or f"fine {text[-40:]}")


def python(text: str, wanted: str, **more) -> object:
    return case(f"{PYTHON} {text}", wanted, **more)


def tensor(text: str, wanted: str, **more) -> object:
    return python(f'input {{ name: "t" data_type: TYPE_INT8 {text} }}', wanted, **more)


def batcher(text: str, wanted: str) -> object:
    return python(f"max_batch_size: 4 dynamic_batching {{ {text} }}", wanted)


def control(text: str, wanted: str) -> object:
    return python(f'sequence_batching {{ control_input {{ name: "c" control {{ {text} }} }} }}', wanted)


def state(text: str, wanted: str) -> object:
    declared = 'input_name: "s" data_type: TYPE_INT8 dims: -1'
    return python(f'sequence_batching {{ state {{ {declared} initial_state {{ name: "i" {text} }} }} }}', wanted)


def sample(data: str = "data_type: TYPE_FP32 dims: 4 zero_data: true", size: int = 1, more: str = "") -> str:
    return f'model_warmup {{ name: "w" batch_size: {size} inputs {{ key: "x" value {{ {data} }} }} {more} }}'


def step(model: str = "a", reads: str = "x", writes: str = "y", version: int = -1, more: str = "") -> str:
    maps = f'input_map {{ key: "x" value: "{reads}" }} output_map {{ key: "y" value: "{writes}" }}'
    return f'step {{ model_name: "{model}" model_version: {version} {maps} {more} }}'


def ensemble(steps: str, wanted: str, *, own: str = "", a: str = PYTHON, b: str = PYTHON, **more) -> object:
    text = f'platform: "ensemble" {IO} {own} ensemble_scheduling {{ {steps} }}'
    return case(text, wanted, members={"a": a, "b": b}, **more)


def environment(path: str, wanted: str, **more) -> object:
    return python(f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: "{path}" }} }}', wanted, **more)


def beside(*paths: str) -> dict[str, int]:
    return FILES | dict.fromkeys(paths, 1)


def vllm(text: str, wanted: str, **more) -> object:
    return case('backend: "vllm"', wanted, files={"1/model.json": 1}, folder={"texts": {"1/model.json": text}}, **more)


LABELS = 'output { name: "z" data_type: TYPE_FP32 dims: 4 label_filename: "1/labels.txt" }'
FROM_FILE = sample('data_type: TYPE_FP32 dims: 4 input_data_file: "x.bin"')
ONNX = {"files": {"1/model.onnx": 9}, "code": None}
DECOUPLED = f"{PYTHON} model_transaction_policy {{ decoupled: true }}"
SECOND_OUTPUT = 'output { name: "z" data_type: TYPE_FP32 dims: 4 }'
BATCH_INPUT = "batch_input { data_type: TYPE_INT32 source_input: "

CASES = [
    python('name: "m"', ""),
    python('name: "other"', "error name: Remove name"),
    python("max_batch_size: -1", "error max-batch-size: Use 0"),
    case("", "", code=COMPLETING),
    case("", "warning no-config: refuses every request"),
    case("", "", files=None),
    case("", "error backend: standard name", files={"1/weights.bin": 1}),
    case('platform: "onnx"', 'error backend: backend: "onnxruntime"'),
    case('backend: "onnxruntime" platform: "tensorrt_plan"', "error backend: onnxruntime_onnx", **ONNX),
    case('backend: "onnx"', 'warning backend: Write backend: "onnxruntime"'),
    case('backend: "custom" platform: "anything"', ""),
    python("response_cache { enable: true } sequence_batching {}", "error response-cache: sequence_batching"),
    case(f"{DECOUPLED} response_cache {{ enable: true }}", "error response-cache: decoupled"),
    python('metric_tags { key: "team.name" }', 'error metric-tag: "team_name"'),
    python('metric_tags { key: "1a" value: "a-b" }', ""),
    python("model_metrics { metric_control { histogram_options { buckets: 1 } } }", "error metric-control: family"),
    python('parameters { value { string_value: "${dir}/${file}" } }', "warning template: ${dir}, ${file}"),
    case('backend: "${backend}"', "error template: ${backend}"),
    # The folder.
    python("version_policy {}", ""),
    python("version_policy { latest {} }", "error version-policy: selects no version"),
    python("version_policy { specific { versions: 2 } }", "error version-missing: has only 1"),
    python("version_policy { specific { versions: [1, 2] } }", "warning version-missing: silently"),
    python("", "warning version-ignored: 02/", files=FILES | {"02/model.py": 1, "warmup/": 0}),
    case("", "warning config-ignored: 1/config.pbtxt", files=FILES | {"1/config.pbtxt": 1}),
    python("", "warning version-ignored: ignores the folder v2/", files=beside("v2/x")),
    python("", "warning version-ignored: version -1, but does not serve", files=beside("-1/x")),
    python("", "warning version-ignored: version 1, but does not serve", files=beside("1_old/x")),
    python("version_policy { all {} }", "warning version-name: version -1, and fails", files=beside("-1/x")),
    python("", "warning version-name: version 2, and fails", files=beside("2.bak/x")),
    python("", "warning version-ignored: 2.bak/ is not served", files=beside("2.bak/x"), managed=True),
    python("", "error version-name: crashes", files=beside(f"{'9' * 20}/x")),
    *(
        case('backend: "python"', f"error config-template: {name}", files=beside(name))
        for name in ("config_template.pbtxt", "config.pbtxt.j2", "config.pbtxt.in", "config.tmpl.pbtxt", "config.tpl")
    ),
    case("", "warning config-template: do not apply", files={"1/model.onnx": 1, "template.pbtxt": 1}),
    case("", "warning config-template: refuses", files=beside("config.pbtxt.tmpl"), managed=True),
    python("", "", files=beside("config.pbtxt", "config.pbtxt.j2", "config.json")),
    python("", "", files=beside("config.pbtxt.j2"), managed=True),
    case("", "", files={"1/model.onnx": 1, "config.json": 1}),
    case("", "error config-ignored: config.yaml", files=beside("config.yaml")),
    case("", "warning config-ignored: m.pbtxt", files={"1/model.onnx": 1, "m.pbtxt": 1}),
    python("", "warning config-ignored: Config.pbtxt", files=beside("Config.pbtxt")),
    python("", "warning config-ignored: 1/config.pbtxt", files=beside("config.pbtxt", "1/config.pbtxt")),
    python("", "warning config-ignored: --config-name big", files=beside("configs/big.pbtxt")),
    python("", "warning config-ignored: configPbtxt", files=beside("configs/big.pbtxt"), managed=True),
    python("", "", files=beside("configs/big.pbtxt"), folder={"has_base_config": False}),
    case("", "error pointer: git lfs pull", **ONNX, folder={"pointers": {"1/model.onnx": "Git LFS"}}),
    python("", "warning pointer: 1/weights", folder={"pointers": {"1/weights": "git-annex"}}),
    python("", "", files=beside("2/model.py"), folder={"pointers": {"1/weights": "Git LFS"}}),
    python("", "warning pointer: dvc pull", files=beside("1/weights.dvc")),
    python("", "", files=beside("1/weights.dvc", "1/weights/a")),
    case("", "error empty-file: 1/model.onnx", files={"1/model.onnx": 0}),
    case("", "", files={"1/model.savedmodel/": 0, "1/model.savedmodel/saved_model.pb": 1}),
    python("", "error model-file: only 1/model.py.j2", files={"1/model.py.j2": 1}),
    python('default_model_filename: "../m.py"', "error outside-file: as a module", files=beside("m.py")),
    vllm('{"model": "/models/m/1/weights"}', "", gpus=1),
    vllm("{}", "warning no-gpu: vllm", gpus=0),
    vllm('{"model": "a",}', "error model-file: not the JSON"),
    vllm('{"tensor_parallel_size": ${TP}}', "error template: ${TP}"),
    case('backend: "vllm"', "error model-file: Move model.json there", files={"1/": 0, "model.json": 1}),
    environment("$$TRITON_MODEL_DIRECTORY/env", "", files=beside("env/bin/activate")),
    environment("/opt/env.tar.gz", ""),
    environment("./env.tgz", "error environment-path: $$TRITON_MODEL_DIRECTORY/env.tgz", files=beside("env.tgz")),
    environment("env.tgz", "warning environment-path: working directory", files=None),
    environment("$TRITON_MODEL_DIRECTORY/env.tgz", "error environment-path: both dollar signs"),
    environment("$$TRITON_MODEL_DIRECTORY/../env.tgz", "error outside-file: under files", managed=True),
    environment("$$TRITON_MODEL_DIRECTORY/../a/env.tgz", "", managed=True, members={"a": PYTHON}),
    python(LABELS, "", files=beside("1/labels.txt"), managed=True),
    python(LABELS, "warning outside-file: not served", files=beside("1/labels.txt", "2/model.py"), managed=True),
    python("", "warning model-control: unload_model", folder={"model_control": ["unloads", "unknown"]}),
    python("", "warning bls-callee: not in the repository", folder={"callees": ["a"]}, complete=True),
    python("", "", folder={"callees": ["a"]}, complete=True, members={"a": PYTHON}),
    python("", "", folder={"callees": ["a"]}),
    python("", "error no-version: Move model.py to 1/model.py", files={"model.py": 1}),
    case("", "error nested-too-deep: m/a/b/", files={"a/b/config.pbtxt": 1, "a/b/1/model.py": 1}),
    case("", "error nested-too-deep: URI in /a", files={"a/1/model.py": 1}, managed=True),
    python("", "error model-file: If 1/main.py is the model", files={"1/main.py": 1}),
    python('default_model_filename: "src/main.py"', "", files={"1/src/main.py": 1}),
    python('model_repository_agents { agents { name: "decrypt" } }', "", files={"1/model.enc": 1}),
    python(
        'parameters { key: "EXECUTION_ENV_PATH" value { string_value: "$$TRITON_MODEL_DIRECTORY/env.tgz" } }',
        "error model-file: env.tgz",
    ),
    python(SECOND_OUTPUT.replace("}", 'label_filename: "l.txt" }'), "error label-file: l.txt"),
    python(SECOND_OUTPUT.replace("}", 'label_filename: "../l.txt" }'), "warning label-file: outside"),
    python(SECOND_OUTPUT.replace("}", 'label_filename: "../../proc/1/cmdline" }'), "error path-escape: cmdline"),
    python('default_model_filename: "/opt/model.py"', "error path-escape: /opt/model.py", files=None),
    python('cc_model_filenames { key: "7.5" value: "a/../../../../b" }', "error path-escape: ../b"),
    python(sample('data_type: TYPE_FP32 dims: 4 input_data_file: "../../../c"'), "error path-escape: ../c"),
    state('data_type: TYPE_INT8 dims: 1 data_file: "../../../d"', "error path-escape: ../d"),
    # Tensors.
    tensor("", "error tensor-incomplete: no dims"),
    tensor("", "warning tensor-incomplete: unless the model", code=None),
    tensor("", "", code=COMPLETING),
    case('input { name: "x" }', "", **ONNX),
    case('input { name: "x" dims: 1 }', "error tensor-incomplete: data_type", **ONNX, auto_complete=False),
    case(f"{PYTHON} {SECOND_OUTPUT} {SECOND_OUTPUT}", "warning tensor-repeated: twice"),
    tensor("dims: [2, 0]", "error tensor-dims: dimension of 0"),
    tensor("dims: 6 reshape { shape: [2, 2] }", "error reshape: 6 against 4"),
    tensor("dims: [-1, 6] reshape { shape: [2, -1, 3] }", "error reshape: fixed parts"),
    tensor("dims: -1 reshape { shape: [-1, -1] }", "error reshape: equally many -1"),
    tensor("dims: [2, 3, -1] reshape { shape: [6, -1, 1] }", ""),
    tensor("dims: 1 reshape {}", "error reshape-scalar: max_batch_size above 0"),
    tensor("dims: 1 reshape {}", "warning reshape-scalar: scalar", code=COMPLETING),
    tensor("dims: [1, 3, 8, 8] format: FORMAT_NCHW", "error tensor-format: exactly 3"),
    tensor("dims: 1 is_shape_tensor: true", "error tensorrt-only: is_shape_tensor"),
    case('input { name: "t" dims: 1 is_shape_tensor: true }', "", files={"1/model.plan": 1}),
    python(BATCH_INPUT + '"x" }', ""),
    python(BATCH_INPUT + '["x", "x"] }', "error batch-input: exactly one"),
    python(BATCH_INPUT + '"xx" }', 'error batch-input: Did you mean "x"'),
    python('batch_input { source_input: "x" }', "error batch-input: TYPE_INT32"),
    python('batch_output { source_input: "x" target_name: ["y", "y"] }', "error batch-output: twice"),
    # Schedulers.
    batcher("preferred_batch_size: [2, 8]", "error preferred-batch-size: at least 8"),
    batcher("preferred_batch_size: 0", "error preferred-batch-size: positive"),
    python("dynamic_batching {}", "warning never-batches: max_batch_size is 0"),
    python("max_batch_size: 1 dynamic_batching { default_queue_policy { max_queue_size: 9 } }", ""),
    case("dynamic_batching {}", "", **ONNX),
    batcher("priority_levels: 2", "error priority-level: default_priority_level is 0"),
    batcher(
        "priority_levels: 2 default_priority_level: 1 priority_queue_policy { key: 3 }", "error priority-level: key 3"
    ),
    batcher("default_priority_level: 1", "warning priority-level: no effect"),
    batcher(
        "preserve_ordering: true priority_levels: 2 default_priority_level: 1", "error preserve-ordering: one priority"
    ),
    batcher("preserve_ordering: true default_queue_policy { timeout_action: DELAY }", ""),
    batcher(
        "preserve_ordering: true default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 1 }",
        "error preserve-ordering: Use REJECT",
    ),
    python("sequence_batching { oldest { preferred_batch_size: 2 } }", "error preferred-batch-size: oldest"),
    python("sequence_batching { direct { minimum_slot_utilization: 50 } }", "error slot-utilization: 0 to 1"),
    control("", "error sequence-control: no values"),
    control("int32_false_true: 1", "error sequence-control: exactly 2"),
    control("int32_false_true: [0, 1] } control { fp32_false_true: [0, 1]", "error sequence-control: twice"),
    control("kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_FP32", "error sequence-control: cannot hold an ID"),
    state("data_type: TYPE_INT8 dims: 2 zero_data: true", ""),
    state("data_type: TYPE_INT8 dims: -1 zero_data: true", "error sequence-state: fixed size"),
    state('data_type: TYPE_INT8 dims: 2 data_file: "s"', "error sequence-state: initial_state/s"),
    # Instances.
    python("instance_group { kind: KIND_MODEL gpus: 0 }", "error instance-gpus: Remove gpus"),
    python("instance_group { count: -1 }", "warning instance-count: 1 or more"),
    python("instance_group { gpus: 1 } instance_group { gpus: 0 }", ""),
    python("instance_group { gpus: 3 }", "warning gpu-number: numbered from 0"),
    python("instance_group { gpus: 3 }", "error gpu-number: the pod has 2", gpus=2),
    python("instance_group { gpus: 3 }", "", gpus=4),
    python("instance_group { kind: KIND_GPU }", "error no-gpu: nvidia.com/gpu", gpus=0),
    case("", "error no-gpu: TensorRT", files={"1/model.plan": 1}, gpus=0),
    case("", "warning cpu-fallback: falls back to the CPU", **ONNX, gpus=0),
    case("instance_group { kind: KIND_CPU }", "", **ONNX, gpus=0),
    case('backend: "tensorrt" instance_group { profile: "fast" }', "error instance-profile: number", files=None),
    # Warm-ups.
    python(sample(size=256), "error warmup-batch-size: batch_size: 1 and count: 256"),
    python(sample(size=256), "error warmup-batch-size: takes no batches", code=None),
    python(sample(size=8), "warning warmup-batch-size: unless the backend", code=COMPLETING),
    python(f"max_batch_size: 8 {sample(size=8)}", ""),
    python(sample("", size=0), "warning warmup-skipped: silently skips"),
    python("model_warmup { batch_size: 1 }", "error warmup-input: no data for x"),
    python(sample("data_type: TYPE_FP16 dims: 4 zero_data: true"), "error warmup-input: Use TYPE_FP32"),
    python(sample("data_type: TYPE_FP32 dims: [1, 4] zero_data: true"), "error warmup-input: takes [4]"),
    python(sample("data_type: TYPE_FP32 dims: -1 zero_data: true"), "error warmup-input: fixed size"),
    python(sample(more='inputs { key: "q" value { zero_data: true } }'), 'warning warmup-unknown-input: "q"'),
    python(sample("data_type: TYPE_FP32 dims: 4"), "error warmup-data: zero_data"),
    python(FROM_FILE, "error warmup-data: warmup/x.bin"),
    python(FROM_FILE, "error warmup-data: needs 16 bytes", files=FILES | {"warmup/x.bin": 15}),
    python(FROM_FILE, "", files=FILES | {"warmup/x.bin": 16}),
    python(FROM_FILE, "", files=None),
    # Ensembles.
    ensemble(step(writes="t") + step("b", "t"), ""),
    ensemble(step(), "warning no-version: 1/.keep", files={}),
    ensemble(step(), "", files={}, managed=True),
    case('platform: "ensemble"', "error ensemble-platform: no ensemble_scheduling"),
    python(f"ensemble_scheduling {{ {step()} }}", "error ensemble-platform: not ensemble"),
    ensemble(step(), "error ensemble-setting: instance_group", own="instance_group {}"),
    ensemble("", "error ensemble-step: no step"),
    ensemble(step(""), "error ensemble-step: no model_name"),
    ensemble(step() + step("b"), "error ensemble-flow: written twice"),
    ensemble(step() + step("b", writes="t"), "error ensemble-flow: nothing reads"),
    ensemble(step(), 'error ensemble-flow: no step writes the output "z"', own=SECOND_OUTPUT),
    ensemble(step() + step("b", "t", "t"), "error ensemble-flow: form a cycle"),
    ensemble(step("absent"), ""),
    ensemble(step("absent"), "error ensemble-member: not in spec.models", managed=True),
    ensemble(step("m"), "error ensemble-member: leads back"),
    ensemble(step(version=0), "error ensemble-version: no model_version"),
    ensemble(step(), "error ensemble-batch-size: only 2", own="max_batch_size: 4", a=f"{PYTHON} max_batch_size: 2"),
    ensemble(step(more='input_map { key: "q" value: "x" }'), 'error ensemble-mapping: input "q"'),
    ensemble(step(), "error ensemble-mapping: maps nothing", a=f"{PYTHON} {SECOND_OUTPUT.replace('out', 'in')}"),
    ensemble(step(), "", a='backend: "custom"'),
    ensemble(step(), "error ensemble-tensor: two data types", a=PYTHON.replace("FP32", "FP16", 1)),
    ensemble(step(), "error ensemble-tensor: two shapes", a=PYTHON.replace("4", "5", 1)),
    ensemble(step(), "", own="max_batch_size: 4", a=PYTHON.replace("4", "[-1, 4]")),
    ensemble(step() + step("b", writes="z"), "error ensemble-decoupled: streams", own=SECOND_OUTPUT, a=DECOUPLED),
    ensemble(step() + step("b", "y", "z"), "", own=SECOND_OUTPUT, a=DECOUPLED),
]


@pytest.mark.parametrize(("models", "context", "wanted"), CASES)
def test_rule(models: dict[str, Model], context: Context, wanted: str) -> None:
    findings = check(models, context)
    verdict, _, words = wanted.partition(": ")
    assert [f"{finding.severity} {finding.rule}" for finding in findings] == ([verdict] if wanted else [])
    assert all(words in finding.message for finding in findings)


def test_all_findings_come_at_once() -> None:
    config = parse(f'{PYTHON} metric_tags {{ key: "-" }} dynamic_batching {{}} {sample(size=2)}')
    assert [finding.field for finding in check({"m": Model(config)}, Context())] == [
        ("metric_tags", "-"),
        ("dynamic_batching",),
        ("model_warmup", 0, "batch_size"),
    ]


def test_every_rule_has_a_case_here_and_a_line_in_the_docs() -> None:
    source = "".join(path.read_text() for path in Path(rules.__file__).parent.glob("*.py"))
    written = set(re.findall(r'\.(?:error|warning)\(\s*"([a-z-]+)"', source))
    tested = {each.values[2].partition(":")[0].split()[1] for each in CASES if each.values[2]}
    assert written <= tested
    page = (Path(__file__).parents[2] / "docs/reference/lint.md").read_text()
    assert [rule for rule in tested if f"`{rule}`" not in page] == []
