"""What lint says and import writes for repositories whose models reach outside their version folders."""

import numpy as np
import pytest
import yaml
from tritonclient.grpc import InferInput

from tests.cli.commands import CODE, CONFIG, ensemble, lint, model, severities_and_rules, tritonctl
from tests.cli.repositories import ANSWERS, ASK, Link, parameter, scattered, write_with_links
from tests.modelconfig.real_triton import Triton
from triton_operator.cli.import_.convert import convert
from triton_operator.cli.lint.repository import read_folder

COPIED, REFUSED = ["warning outside-file"], ["error outside-file"]
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"
ONNX = 'backend: "onnxruntime" instance_group { kind: KIND_CPU }\n'


@pytest.fixture
def root(tmp_path):
    return tmp_path / "repository"


def imported(root, *flags):
    """The models of each resource."""
    printed = tritonctl("import", root, "--image", "triton", *flags).stdout
    return [each["spec"]["models"] for each in yaml.safe_load_all(printed)]


def added(spec):
    return {path: file["uri"].removeprefix("s3://b/") for path, file in spec.get("files", {}).items() if "uri" in file}


def findings_and_spec(root, files):
    findings = severities_and_rules(lint(write_with_links(root, files)))
    return findings, next(models["m"] for models in imported(root, "--uri", "s3://b") if "m" in models)


@pytest.mark.parametrize(
    ("key", "written", "changed", "files"),
    [
        ("EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY/../data", "$$TRITON_MODEL_DIRECTORY/data", {"data": "data"}),
        ("EXECUTION_ENV_PATH", "/mnt/repository/data", "$$TRITON_MODEL_DIRECTORY/data", {"data": "data"}),
        ("EXECUTION_ENV_PATH", "/old/other/1/own", "$$TRITON_MODEL_DIRECTORY/copy-own", {"copy-own": "other/1/own"}),
        ("EXECUTION_ENV_PATH", "repository/m/own", "$$TRITON_MODEL_DIRECTORY/own", {}),
        ("gpt_model_path", "/engines/m/2/", "/models/m/2/", {}),
        ("gpt_model_path", "/models/m/1", "/models/m/copy-1", {"copy-1": "m/1"}),
        ("tokenizer_dir", "/old/other/1", "/models/other/1", {}),
        ("vocabulary", "./repo/m/own", "/models/m/own", {}),
        ("vocabulary", "../data", "data", {"data": "data"}),
        ("vocabulary", "../../data", "../data", {"data": "data"}),
        ("several", "/old/m/own,/old/data", "/models/m/own,/models/m/data", {"data": "data"}),
    ],
)
def test_a_path_in_a_parameter_is_rewritten(root, key, written, changed, files):
    repository = model("m", CONFIG + parameter(key, written)) | model("other")
    repository |= {"m/2/model.py": CODE, "m/own": "x", "other/1/own": "x", "data": "x"}
    findings, spec = findings_and_spec(root, repository)
    assert set(findings) == set(COPIED)
    assert (spec["config"]["parameters"][key]["string_value"], added(spec)) == (changed, files)
    assert spec.get("calls") == (["other"] if "/models/other" in changed else None)


@pytest.mark.parametrize(
    ("key", "written", "wanted"),
    [
        ("gpt_model_path", "/models/m/1", []),
        ("repository", "google/m", []),
        ("url", "https://example.com/m/1", []),
        ("vocabulary", "1/model.py", []),
        ("executor_worker_path", "/opt/tritonserver/backends/tensorrtllm/worker", []),
        ("checkpoint_path", "/data/bloom/m", ["warning absolute-path"]),
        ("EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY/../../env.tar.gz", REFUSED),
    ],
)
def test_other_parameters_stay(root, key, written, wanted):
    findings, spec = findings_and_spec(root, model("m", CONFIG + parameter(key, written)))
    assert (findings, spec["config"]["parameters"][key]["string_value"]) == (wanted, written)


@pytest.mark.parametrize(("written", "changed"), [("../data", "../data"), ("../../data", "../copy-data")])
def test_a_relative_path_is_taken_for_the_nearest_file(root, written, changed):
    files = model("m", CONFIG + parameter("a", written)) | dict.fromkeys(("m/data", "data", "../data"), "x")
    assert findings_and_spec(root, files)[1]["config"]["parameters"]["a"]["string_value"] == changed


def test_links_in_an_added_folder_are_checked(root):
    files = model("m", CONFIG + parameter("EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY/../env"))
    files |= {"env/bin/activate": "x", "env/bin/python": Link("/bin/sh"), "env/bin/source": Link("activate")}
    assert sorted(findings_and_spec(root, files)[0]) == ["warning absolute-link", *COPIED]
    assert tritonctl("import", root, "--image", "triton", "--uri", "pvc://b").exit_code == 1


def test_where_the_old_server_had_the_repository_settles_which_paths_are_in_it(root):
    config = CONFIG + parameter("a", "/mnt/store/m/3") + parameter("b", "/engines/m/1")
    repository = read_folder(write_with_links(root, model("m", config)), served_at=["/mnt/store"])
    (manifest,), _ = convert(repository, "triton", "s3://b", None, None)
    parameters = manifest["spec"]["models"]["m"]["config"]["parameters"]
    assert [parameters[key]["string_value"] for key in "ab"] == ["/models/m/copy-3", "/engines/m/1"]


def test_labels_warm_up_data_and_model_files_are_added_where_triton_looks(root):
    config = f"""{ONNX} default_model_filename: "../../big.onnx"
        output {{ name: "y" data_type: TYPE_FP32 dims: 1 label_filename: "1/labels.txt" }}
        model_warmup {{ batch_size: 1 inputs {{
            key: "x" value {{ data_type: TYPE_FP32 dims: 1 input_data_file: "../../samples/x" }} }} }}"""
    files = {"m/config.pbtxt": config, "m/1/labels.txt": "a", "m/2/.keep": "", "samples/x": "1234"}
    findings, spec = findings_and_spec(root, files | {"big.onnx": "x", "big.onnx.data": "x"})
    assert findings == COPIED * 3
    assert added(spec) == {
        "2/big.onnx": "big.onnx",
        "2/big.onnx.data": "big.onnx.data",
        "labels.txt": "m/1/labels.txt",
        "warmup/x": "samples/x",
    }
    assert spec["config"]["default_model_filename"] == "big.onnx"
    assert spec["config"]["output"][0]["label_filename"] == "labels.txt"
    assert spec["config"]["model_warmup"][0]["inputs"]["x"]["input_data_file"] == "x"


def test_vllm_gets_its_weights_and_gpus(root):
    arguments = '{"model": "/mnt/weights/tiny", "tensor_parallel_size": 2}'
    files = {"m/config.pbtxt": 'backend: "vllm"', "m/1/model.json": arguments, "weights/tiny/config.json": "{}"}
    findings, spec = findings_and_spec(root, files)
    assert (findings, added(spec)) == (COPIED, {"tiny": "weights/tiny"})
    assert spec["files"]["1/model.json"] == {"inline": arguments.replace("/mnt/weights", "/models/m")}
    assert "nvidia.com/gpu: 2" in tritonctl("import", root, "--image", "triton").stdout


HERE = "os.path.dirname(os.path.abspath(__file__))"


@pytest.mark.parametrize(
    ("text", "wanted", "files"),
    [
        (f'open(os.path.join({HERE}, "..", "own"))', [], {}),
        ('open("/models/m/own"); get(url + "/m/own"); print(f"{a}/data")', [], {}),
        ('if __name__ == "__main__":\n    open(Path(__file__).parents[2] / "data")', [], {}),
        ('ROOT = Path(__file__).parents[2]\nopen(ROOT / "m" / "own")', [], {}),
        (f'sys.path.append({HERE} + "/../..")\nimport numpy, os.path', [], {}),
        ("<<<<<<< HEAD", ["warning python-syntax"], {}),
        ('"""/mnt/repository/m/own"""', [], {}),
        ('top, version = args["model_repository"], 2\nopen(f"{top}/1/old.py")', REFUSED, {}),
        ('for up in ups: sys.path.append(f"{__file__}/../{up}")\nimport old', COPIED, {"old.py": "m/1/old.py"}),
        (f'sys.path.append({HERE} + "/../..")\nimport common.text', COPIED, {"common": "common"}),
        ('sys.path += [f"{__file__}/../../../common"]\nfrom text import a', COPIED, {"text.py": "common/text.py"}),
        ('site.addsitedir(args["model_repository"] + "/1")\nimport old', COPIED, {"old.py": "m/1/old.py"}),
        ('sys.path.insert(0, args["model_repository"] + "/1")\nimport model', REFUSED, {}),
        ('importlib.import_module("1.old")', REFUSED, {}),
        ('sys.path.append("/app/repository/common")\nimport_module(name)', COPIED, {}),
        ('open(Path(__file__).parent.parent.parent.joinpath("data"))', REFUSED, {}),
        ('open("{}/../1/old.py".format(pb.get_model_dir()))', REFUSED, {}),
        ('def load(folder):\n    open(os.path.join(folder, os.pardir, "data"))', REFUSED, {}),
        ('def f(self): self.top = Path(__file__).parents[2]\ndef g(self): open(self.top / "data")', REFUSED, {}),
        ('open(Path(__file__).parents[2] / "common" / f"{language}.txt")', REFUSED, {}),
        ('open("/mnt/repository/m/own")', ["error old-path"], {}),
        ('WEIGHTS = Path(__file__).parents[2] / "not-in-git"', COPIED, {}),
        ("ROOT = Path(__file__).parents[2]", COPIED, {}),
        ('sys.path.append("/models")\nimport common.text', COPIED, {"common": "common"}),
        ('sys.path.append(os.getenv("LIB", "/app/common"))\nimport text', COPIED, {"text.py": "common/text.py"}),
        ("sys.path.append(f())\nimport old, common.text", COPIED * 2, {"old.py": "m/1/old.py", "common": "common"}),
        ("sys.path.append(f())\nimport numpy", [], {}),
        ('open("%s/../data" % args["model_repository"])', REFUSED, {}),
        ("LIMIT = ${LIMIT}", ["error template"], {}),
        ("import nested", REFUSED, {}),
        ("from common.text import a", COPIED, {"common": "common"}),
        ('open("/models/tokenizers/a.json")', COPIED, {}),
        (f'open({HERE} + "/cache", "wb")', ["warning read-only"], {}),
        ('os.makedirs(f"{args[\'model_repository\']}/cache")', ["warning read-only"], {}),
    ],
)  # fmt: skip
def test_what_code_reaches(root, text, wanted, files):
    outside = 'open(Path(__file__).parents[1] / "data")'
    repository = model("m") | {"m/2/model.py": f"{text}\n{CODE}", "m/1/old.py": "", "m/own": "x", "data": "x"}
    repository |= {"m/nested.py": outside, "m/export_script.py": outside, "common/text.py": ""}
    findings, spec = findings_and_spec(root, repository)
    assert ([each for each in findings if each != "warning stray-folder"], added(spec)) == (wanted, files)


@pytest.mark.parametrize(
    ("files", "meant"),
    [
        ({"m/2/a.py": 'def load(folder): open(os.path.join(folder, "1", "vocab.txt"))'}, "m/1/vocab.txt"),
        ({"m/2/a.py": 'open(home() / "1" / "vocab.txt")', "m/2/vocab.txt": "x"}, "m/1/vocab.txt"),
        ({"m/2/a.py": 'open(f"{pb.get_model_dir()}/../{version - 1}/vocab.txt")'}, "m/1/vocab.txt"),
        ({"m/2/a.py": 'glob(args["model_repository"] + "/*/vocab.txt")'}, "m/1/vocab.txt"),
        ({"m/2/a.py": 'os.chdir(here)\nopen("../../common/big table.bin")'}, "common/big table.bin"),
        ({"m/2/a.py": 'open(__file__.rsplit("/", 3)[0] + "/other/1/model.py")'}, "other/1/model.py"),
        ({"m/2/a.py": 'load("deep/a.yaml")', "m/2/deep/a.yaml": "words: ../../1/vocab.txt"}, "m/1/vocab.txt"),
        ({"m/2/a.py": 'load("a.json")', "m/2/a.json": '["..\\/1\\/vocab.txt"]'.encode("utf-16")}, "m/1/vocab.txt"),
        ({"m/config.pbtxt": CONFIG + parameter("a", "file:///mnt/common/big table.bin")}, "common/big table.bin"),
        ({"m/2/a.py": 'open(home() / "vocab.txt")', "m/2/vocab.txt": "x"}, None),
        ({"m/2/a.py": 'open(home() / "absent.txt"); print("common", "1"); get(url + "/v2/models/other")'}, None),
    ],
)
def test_a_path_that_cannot_be_followed_is_known_by_its_end(root, files, meant):
    repository = model("m") | model("other") | {"m/2/model.py": f"import a\n{CODE}", "m/1/vocab.txt": "x"}
    findings = lint(write_with_links(root, repository | {"common/big table.bin": "x"} | files))
    messages = [each["message"] for each in findings if each["rule"] != "stray-folder"]
    assert [f"may mean {meant}," in message for message in messages] == [True] * bool(meant)


def test_installed_packages_are_added_together_and_only_searched_for_calls(root):
    files = {
        "m/1/model.py": f'sys.path.insert(0, args["model_repository"] + "/../pip")\nimport big\n{CODE}',
        "pip/big/__init__.py": 'open(Path(__file__).parents[2] / "data"); "unrelated"',
        "pip/big/calls.py": f'{ASK}\nask("callee", x)',
        "pip/big-1.dist-info/RECORD": "big/__init__.py,,\nbig/calls.py,,\n../../bin/big,,",
        "pip/needed.so": "x",
    }
    findings, spec = findings_and_spec(root, model("m") | model("callee") | model("unrelated") | files | {"data": "x"})
    assert (findings, list(added(spec))) == (COPIED, ["big", "big-1.dist-info", "needed.so"])
    assert [list(models) for models in imported(root)] == [["m", "callee"], ["unrelated"]]


def test_a_finding_in_code_has_its_line(root):
    text = f'{CODE}\nopen(Path(__file__).parents[2] / "data")'
    (finding,) = lint(write_with_links(root, model("m") | {"m/1/model.py": text, "data": "x"}))
    assert (finding["path"], finding["line"]) == (str(root / "m/1/model.py"), 4)
    assert "it reads data, which is in no model's folder" in finding["message"]


@pytest.mark.parametrize(
    ("link", "target", "wanted", "files", "works_on_pvc"),
    [
        ("m/2/weights", "../1/weights", [], {"2/weights": "m/1/weights"}, True),
        ("m/2", "1", [], {"2": "m/1"}, True),
        ("m/1/linked", "/mnt/repository/data", ["warning absolute-link"], {"1/linked": "data"}, False),
        ("m/1/linked", "../../../outside", COPIED, {}, True),
        ("m/1/linked", "nowhere", ["warning broken-link"], {}, False),
        ("m/1/linked", "linked", ["warning broken-link"], {}, False),
        ("m/1/linked", "../..", ["warning broken-link"], {}, False),
        ("m/linked", "nowhere", ["error broken-link"], {}, False),
        ("m/1/linked", "../../.git/annex/objects/a/b", ["warning pointer"], {}, True),
        ("m/1/.#model.py", "user@host.1", [], {}, True),
    ],
)
def test_links(root, link, target, wanted, files, works_on_pvc):
    repository = model("m") | {"m/1/weights": "x", "data": "x", "../outside": "x", link: Link(target)}
    findings, spec = findings_and_spec(root, repository | ({"m/2/model.py": CODE} if link.startswith("m/2/") else {}))
    assert (findings, added(spec)) == (wanted, files)
    assert (tritonctl("import", root, "--image", "triton", "--uri", "pvc://b").exit_code == 0) == works_on_pvc


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"m/config.pbtxt": ONNX, "m/1/model.onnx": LFS_POINTER}, ["error pointer"]),
        ({"m/config.pbtxt": ONNX, "m/1/model.onnx": "/annex/objects/SHA256E-s9--ab.onnx\n"}, ["error pointer"]),
        ({"m/config.pbtxt": ONNX, "m/2/model.onnx": "../1/model.onnx", "m/1/model.onnx": "x"}, ["error pointer"]),
        ({"m/config.pbtxt": ONNX, "m/1/model.onnx.dvc": "outs:"}, ["error model-file", "warning pointer"]),
        ({"m/config.pbtxt": LFS_POINTER, "m/1/model.onnx": "x"}, ["error pointer"]),
        ({"m/config.pbtxt": ONNX, "m/1/model.onnx": "../../resnet.onnx"}, ["error pointer"]),
        ({"m/config.pbtxt": ONNX, "m/1/model.onnx": "<!DOCTYPE html><title>Sign in</title>"}, ["error pointer"]),
        ({"m/config.pbtxt": ONNX, "m/1/model.onnx": "<Error><Code>AccessDenied</Code></Error>"}, ["error pointer"]),
        ({"m/config.pbtxt": "../common/config.pbtxt", "m/1/model.onnx": "x"}, ["error pointer"]),
        (
            {"m/config.pbtxt": f'{ONNX} default_model_filename: "../../{"x" * 300}"', "m/1/a": "x"},
            [*COPIED, "error model-file"],
        ),
        (model("m") | {"m/2": "1"}, ["warning pointer"]),
        (model("m") | {"m/1/form.html": "<!DOCTYPE html>"}, []),
        (model("m") | {"gone": Link("../nowhere")}, ["error broken-link"]),
        (model("m") | {"m/config_gpu.pbtxt": CONFIG}, ["warning config-ignored"]),
        (model("m") | {"m/config.template.pbtxt": CONFIG, "m/label_map.pbtxt": ""}, []),
        ({"m/1/model.onnx": "x", "m/1/m.pbtxt": ONNX}, ["warning config-ignored"]),
        ({"m/1/model.onnx": "x", "m/config/config.pbtxt": ONNX}, ["warning config-ignored"]),
        ({"m/1/model.onnx": "x", "m.pbtxt": ONNX}, ["warning config-ignored"]),
        (model("m", ""), ["warning no-config"]),
        (model("m") | {"m/configs/a.pbtxt": CONFIG, "m/config.pbtxt": Link("configs/a.pbtxt")}, []),
        (model("m") | {"other.dvc": "outs:"}, ["warning pointer"]),
        (model("m") | {"__MACOSX/m/1/._model.py": "x", "@eaDir/1/x": ""}, ["warning stray-folder"] * 2),
        (model("m") | {"config.pbtxt": CONFIG}, ["warning config-ignored"]),
        (model("m") | {"e/config.pbtxt.j2": "{{ x }}"}, ["warning stray-folder"]),
    ],
)
def test_files_that_are_not_what_they_seem(root, files, wanted):
    assert severities_and_rules(lint(write_with_links(root, files))) == wanted


def test_a_model_that_is_a_link_gets_its_targets_files(root):
    write_with_links(root, model("real") | {"alias": Link("real"), "absolute": Link(str(root / "real"))})
    assert severities_and_rules(lint(root)) == ["warning absolute-link"]
    sources = {spec["source"]["uri"] for models in imported(root, "--uri", "s3://b") for spec in models.values()}
    assert sources == {"s3://b/real"}


def test_a_pipeline_in_the_shape_of_nvidias_inflight_batcher_stays_together(root):
    decoder = """class Decoder:
    def __init__(self, first="preprocessing", last="postprocessing", llm="tensorrt_llm"):
        self.llm = llm
    def generate(self, request):
        text = get_input_tensor_by_name(request, "text").as_numpy()
        return pb_utils.InferenceRequest(
            model_name=self.llm,
            inputs=[text])
"""
    files = ensemble("ensemble", "tensorrt_llm") | {
        "ensemble/1/.keep": "",
        "tensorrt_llm_bls/1/lib/decoder.py": decoder,
    }
    for name in ("preprocessing", "postprocessing", "tensorrt_llm", "tensorrt_llm_bls"):
        files |= model(name)
    assert lint(write_with_links(root, files)) == []
    assert [len(models) for models in imported(root)] == [5]


def test_litter_stays_out_of_a_manifest(root):
    names = ["._a", "Thumbs.db", "Desktop.ini", ".model.py.swp", "model.py~", "#model.py#", "model.py.bak", "Icon\r"]
    names += ["__MACOSX/a", "lost+found/a", "a.bin:Zone.Identifier", ".idea/a", ".nfs0000001234"]
    write_with_links(root, model("m") | {f"m/1/{name}": b"\xff" for name in names})
    assert list(imported(root)[0]["m"]["files"]) == ["1/model.py"]


def caller(text, config=""):
    return model("m", CONFIG + config) | {"m/1/model.py": f"{text}\n{CODE}", "m/1/lib/deep/ask.py": ASK}


@pytest.mark.parametrize(
    ("files", "together", "declared"),
    [
        (caller('ask("rank_de", x)'), ["rank_de"], None),
        (
            model("m", CONFIG + parameter("EXECUTION_ENV_PATH", "/tmp/env")) | {"m/1/a.py": 'ours.ask("rank_de")'},
            ["rank_de"],
            None,
        ),
        (caller("") | {"m/names.py": "NAME = 'rank_de'"}, ["rank_de"], None),
        (caller("", parameter("callee", "rank_de")), ["rank_de"], None),
        (caller("", parameter("callees", "rank_de, rank_en")), ["rank_de", "rank_en"], ["rank_de", "rank_en"]),
        (caller("") | {"m/1/steps.yaml": "steps:\n  - rank_en"}, ["rank_en"], ["rank_en"]),
        (caller('ask(f"rank_{language}", x)'), ["rank_de", "rank_en"], ["rank_de", "rank_en"]),
        (caller('KIND = "rank"\nask(f"{KIND}_{language}", x)'), ["rank_de", "rank_en"], ["rank_de", "rank_en"]),
        (caller('ask("_".join(["rank", language]), x)'), ["rank_de", "rank_en"], ["rank_de", "rank_en"]),
        (caller('for name in "rank_en,rank_de".split(","): pass'), ["rank_de", "rank_en"], ["rank_de", "rank_en"]),
        (model("m") | {"m/1/a.py": '"""A list of pb_utils.InferenceRequest"""\nlog(f"{a}_de")'}, [], None),
        (caller('ask(kind + "_en", x)'), ["rank_en"], ["rank_en"]),
        (model("m") | {"m/1/a.py": 'post("http://localhost:8000/v2/models/rank_de/infer")'}, ["rank_de"], ["rank_de"]),
        (model("m") | {"m/1/a.py": 'self.load_model("rank_de")', "m/a.json": '"rank_en"'}, [], None),
        (caller('ask("rank_de", x)') | {"m/0/model.py": "'rank_en'"}, ["rank_de"], None),
    ],
)
def test_callees_share_the_callers_resource(root, files, together, declared):
    write_with_links(root, files | model("rank_de") | model("rank_en"))
    assert lint(root) == []
    models = next(each for each in imported(root) if "m" in each)
    assert (list(models), models["m"].get("calls")) == (["m", *together], declared)


@pytest.mark.parametrize(
    "text",
    [
        "ask(name, x)",
        'ask("other", x)\nask(os.environ["RANKER_MODEL"], x)',
        'pb.InferenceRequest(model_name="absent")',
        'ask("other", x)\nraw = x.as_numpy()[0]\nchosen = raw.decode()\npb.InferenceRequest(model_name=chosen, a=1)',
    ],
)
def test_a_callee_that_cannot_be_found_is_a_warning(root, text):
    assert severities_and_rules(lint(write_with_links(root, caller(text) | model("other")))) == ["warning bls-callee"]


def test_a_shared_settings_file_declares_no_call_to_a_caller(root):
    files = caller('ask("second", x)') | model("second") | model("third") | {"second/1/ask.py": ASK}
    write_with_links(root, files | {f"{name}/steps.yaml": "[m, second, third]" for name in ("m", "second")})
    (models,) = imported(root)
    assert [spec.get("calls") for spec in models.values()] == [["third"], ["third"], None]


def test_every_file_goes_inline_without_a_uri(root):
    write_with_links(root, scattered(root))
    result = tritonctl("import", root, "--image", "triton")
    assert (result.exit_code, lint(stdin=result.stdout)) == (0, [])
    files = {name: sorted(spec["files"]) for models in imported(root) for name, spec in models.items()}
    assert files["library"] == ["1/model.py", "base.py", "common/values.py"]
    assert files["linked"] == ["1/model.py", "1/value", "2/model.py", "2/value"]


@pytest.mark.triton
def test_plain_triton_serves_the_scattered_repository_and_refuses_a_broken_link(tmp_path):
    triton = Triton(tmp_path, [])
    try:
        write_with_links(tmp_path / "models", scattered(tmp_path / "models"))
        assert [triton.load_error(name) for name in ("ranker_de", *ANSWERS)] == [None] * (len(ANSWERS) + 1)
        tensor = InferInput("IN", [1, 4], "FP32").set_data_from_numpy(np.ones((1, 4), np.float32))
        assert {name: triton.client.infer(name, [tensor]).as_numpy("OUT")[0, 0] for name in ANSWERS} == ANSWERS

        write_with_links(tmp_path / "models", model("a") | model("b") | {"a/x": Link("no"), "b/1/x": Link("no")})
        assert [bool(triton.load_error(name)) for name in "ab"] == [True, False]
    finally:
        triton.stop()
