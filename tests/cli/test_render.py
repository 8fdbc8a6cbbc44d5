"""`tritonctl render` and `crds`."""

from pathlib import Path

import pytest
import yaml

from tests.cli.commands import CONFIG, model, tritonctl, write
from triton_operator.api.crd import crds
from triton_operator.modelconfig import parse


@pytest.mark.parametrize("idle", [5, 2**64 - 1])
def test_render_gives_back_the_imported_config(tmp_path: Path, idle: int) -> None:
    config = CONFIG + f"sequence_batching {{ max_sequence_idle_microseconds: {idle} }}"
    manifest = tritonctl("import", write(tmp_path, model("m", config)), "--image", "triton", "--uri=pvc://m").stdout
    assert parse(tritonctl("render", "--config", "m", "-", stdin=manifest).stdout) == parse(config)
    assert tritonctl("render", "--config", "absent", "-", stdin=manifest).exit_code == 2


def test_render_prints_configs_and_objects(tmp_path: Path) -> None:
    write(tmp_path, model("m", CONFIG + "response_cache { enable: true }"))
    output = tritonctl("render", "-", stdin=tritonctl("import", tmp_path, "--image", "triton").stdout).stdout
    objects = {each["kind"]: each for each in yaml.safe_load_all(output)}
    assert objects.keys() == {"ConfigMap", "Deployment", "Service", "PodDisruptionBudget"}
    assert "# m: /models/m/config.pbtxt\n" in output
    assert "--cache-config=local" in str(objects["Deployment"])


def test_render_prints_nothing_for_a_manifest_with_errors() -> None:
    for text in ("kind: InferenceModel", "kind: Service"):
        result = tritonctl("render", "-", stdin=text)
        assert (result.exit_code, result.stdout) == (1, "")
        assert "error" in result.stderr


def test_crds() -> None:
    assert list(yaml.load_all(tritonctl("crds").stdout, yaml.CSafeLoader)) == crds()
