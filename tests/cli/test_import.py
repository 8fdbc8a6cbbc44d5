"""`tritonctl import`."""

from pathlib import Path

import pytest
import yaml

from tests.cli.commands import CODE, CONFIG, ensemble, lint, model, tritonctl, write

PVC_URI = ("--uri", "pvc://models/all/")


def imported(folder: Path, files: dict, *flags: str) -> dict[str, dict]:
    """The specs by resource name, once lint has found nothing in them."""
    result = tritonctl("import", write(folder, files), "--image", "triton", *flags)
    assert result.exit_code == 0, result.stderr
    assert lint(stdin=result.stdout) == []
    return {each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(result.stdout)}


def test_models_that_call_each_other_stay_together(tmp_path: Path) -> None:
    files = ensemble("outer", "inner") | ensemble("inner", "a") | model("a") | model("alone") | {"notes/x": ""}
    files |= model("callee") | model("logic") | {"logic/1/model.py": CODE + "InferenceRequest('callee')"}
    specs = imported(tmp_path, files)
    assert {name: list(spec["models"]) for name, spec in specs.items()} == {
        "alone": ["alone"],
        "logic": ["logic", "callee"],
        "outer": ["outer", "a", "inner"],
    }


def test_together_makes_one_resource_named_after_the_repository(tmp_path: Path) -> None:
    specs = imported(tmp_path / "My Models", model("a") | model("b"), "--together")
    assert {name: list(spec["models"]) for name, spec in specs.items()} == {"my-models": ["a", "b"]}


def test_resource_names_are_made_legal_and_tritons_are_kept(tmp_path: Path) -> None:
    names = {"resnet-50": "ResNet_50", "resnet-50-2": "resnet.50", "model-3d": "3d", "x" * 63: "x" * 99, "y": "y"}
    specs = imported(tmp_path, {path: text for name in names.values() for path, text in model(name).items()})
    assert {name: next(iter(spec["models"])) for name, spec in specs.items()} == names


def test_names_that_kubectl_would_misread_are_quoted(tmp_path: Path) -> None:
    config = CONFIG + 'parameters { key: "on" value { string_value: "1e5" } }'
    output = tritonctl("import", write(tmp_path, model("m", config)), "--image", "triton").stdout
    assert all(text in output for text in ('name: "N"', 'name: "y"', '"on":', 'string_value: "1e5"'))


def test_small_text_models_go_inline_unchanged(tmp_path: Path) -> None:
    texts = {"1/model.py": CODE, "1/odd.txt": "\ufeff a\r\n\tb \n\u2028\x85é", "labels.txt": "cat\n\n"}
    files = {f"m/{path}": text for path, text in texts.items()} | {"m/1/__pycache__/model.pyc": b"\xff"}
    (spec,) = imported(tmp_path, files).values()
    assert spec["models"]["m"] == {"files": {path: {"inline": text} for path, text in texts.items()}}


@pytest.mark.parametrize("content", [b"\x08\xff", b"x" * 300_000], ids=["binary", "large"])
def test_other_models_need_a_uri(tmp_path: Path, content: bytes) -> None:
    write(tmp_path, model("fine") | model("heavy") | {"heavy/1/weights": content})
    result = tritonctl("import", tmp_path, "--image", "triton")
    assert result.exit_code == 1
    assert "pass --uri" in result.stderr
    assert [each["metadata"]["name"] for each in yaml.safe_load_all(result.stdout)] == ["fine"]


def test_with_a_uri_the_manifest_is_the_whole_config(tmp_path: Path) -> None:
    (spec,) = imported(tmp_path, {"m/config.pbtxt": 'backend: "tensorrt" dynamic_batching {}'}, *PVC_URI).values()
    assert spec["server"] == {"image": "triton", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    assert spec["models"]["m"] == {
        "source": {"uri": "pvc://models/all/m"},
        "configPbtxt": "",
        "config": {"backend": "tensorrt", "dynamic_batching": {}},
    }


@pytest.mark.parametrize(
    ("prefix", "warning"),
    [
        ("s3://bucket", ""),
        ("ftp://host", "will refuse"),
        ("https://host", "names one file"),
        ("oci://host.test/models:7", ""),
        ("oci://host.test:5000/models", "has no tag"),
    ],
)
def test_a_prefix_that_cannot_work_is_printed_with_a_warning(tmp_path, prefix, warning):
    result = tritonctl("import", write(tmp_path, model("m")), "--image", "triton", "--uri", prefix)
    assert result.exit_code == 0
    assert f"uri: {prefix}/m" in result.stdout
    assert (warning in result.stderr, bool(result.stderr)) == (True, bool(warning))


def test_errors_point_to_the_files_in_the_repository(tmp_path: Path) -> None:
    files = model("wrong", CONFIG + "max_batch_size: -1") | model("broken", "input {") | model("no name")
    result = tritonctl("import", write(tmp_path, files), "--image", "triton")
    assert result.exit_code == 1
    for position in ("wrong/config.pbtxt:4: error", "broken/config.pbtxt:1: error", "no name: error"):
        assert position in result.stderr
    assert [each["metadata"]["name"] for each in yaml.safe_load_all(result.stdout)] == ["wrong"]


def test_usage_errors_exit_with_2(tmp_path: Path) -> None:
    assert tritonctl("import", tmp_path, "--image", "triton").exit_code == 2
    assert tritonctl("import", write(tmp_path, model("m"))).exit_code == 2
    assert tritonctl("render", tmp_path).exit_code == 2


def test_name_namespace_secret_and_model(tmp_path: Path) -> None:
    write(tmp_path, model("a") | model("b") | model("c"))
    flags = ("--name=my--models", "--namespace=ml", "--uri=s3://bucket", "--secret=keys", "--model=a", "--model=b")
    manifest = yaml.safe_load(tritonctl("import", tmp_path, "--image=triton", *flags).stdout)
    assert manifest["metadata"] == {"name": "my--models", "namespace": "ml"}
    assert [each["source"] for each in manifest["spec"]["models"].values()] == [
        {"uri": f"s3://bucket/{name}", "secretRef": {"name": "keys"}} for name in "ab"
    ]


@pytest.mark.parametrize(
    "flags", ["--name=3d", "--name=A", "--namespace=a.b", "--secret=keys", "--secret=k --uri=pvc://a", "--adopt"]
)
def test_flags_that_cannot_work_are_refused(tmp_path: Path, flags: str) -> None:
    result = tritonctl("import", write(tmp_path, model("m")), "--image=triton", *flags.split())
    assert (result.exit_code, flags.partition("=")[0] in result.stderr) == (2, True)


def test_a_named_config_is_imported_only_when_it_is_asked_for(tmp_path: Path) -> None:
    files = model("m") | {"m/configs/big.pbtxt": f"{CONFIG}max_batch_size: 64"}
    assert "--config-name big" in tritonctl("import", write(tmp_path, files), "--image", "triton").stderr
    (spec,) = imported(tmp_path, files, "--config-name", "big").values()
    assert spec["models"]["m"]["config"]["max_batch_size"] == 64
