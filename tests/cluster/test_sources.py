"""Models on a PersistentVolumeClaim, and the examples."""

from pathlib import Path

import pytest
import yaml

from tests.cluster.harness import holds
from tests.cluster.models import IMAGE, code, instances, manifest, model
from tests.cluster.volumes import Claim

EXAMPLES = Path(__file__).parents[2] / "examples"
FROM_STORES = {EXAMPLES / "embeddings.yaml", EXAMPLES / "s3.yaml"}  # which test_stores.py serves

CONFIG = """
name: "named_otherwise" backend: "python" max_batch_size: 8
input { name: "IN" data_type: TYPE_FP32 dims: 4 }
output { name: "OUT" data_type: TYPE_FP32 dims: 4 label_filename: "labels.txt" }
output { name: "WHO" data_type: TYPE_STRING dims: 1 }
dynamic_batching {}
model_warmup {
  name: "recorded" batch_size: 2
  inputs { key: "IN" value { data_type: TYPE_FP32 dims: 4 input_data_file: "sample" } }
}
"""
READS_BESIDE = 'float(open(os.path.join(os.path.dirname(__file__), "..", "factor")).read())'
SEES_SAMPLE = "assert self.calls > 1 or x.tobytes() == b'sixteen bytes...' * len(x), x"


@pytest.fixture
def claim(ns):
    claim = Claim(ns)
    yield claim
    claim.close()


def test_a_source_is_resolved_once_for_each_revision(ns, claim):
    files = {"config.pbtxt": CONFIG, "labels.txt": "a\nb\nc\nd\n", "warmup/sample": "sixteen bytes...", "factor": "3"}
    files |= {"1/model.py": code(2), "2/model.py": code(READS_BESIDE, on_request=SEES_SAMPLE)}
    claim.write({f"repository/m/{path}": text for path, text in files.items()})
    web = ns.serve(manifest({"m": {"source": {"uri": "pvc://models/repository/m"}}}))
    assert (web.status()["models"]["m"]["versions"], web.answers()) == ([2], [3])

    claim.write({"repository/m/3/model.py": code(4), "factors/five": "5"})
    web.patch(replicas=2).ready()
    assert web.answers() == [3, 3]

    lives = web.lives()
    with web.traffic() as traffic:
        web.patch(models={"m": {"configUnset": ["dynamic_batching"]}}).ready()
        assert web.answers() == [4, 4]
        assert "dynamic_batching" not in web.in_pod(web.pods()[0], "cat /models/m/config.pbtxt")

        web.patch(models={"m": {"version": 2, "files": {"factor": {"uri": "pvc://models/factors/five"}}}}).ready()
        assert web.answers() == [5, 5]
        before = web.processes()
        web.patch(models={"m": {"config": instances(2)}}).ready()
        assert before < web.processes()

        assert web.patch(models={"m": {"version": 4}}).stalled()["reason"] == "InvalidSpec"
        claim.write({"repository/m/4/model.py": code(6)})
        web.annotate("retry", web.status()["updateRevision"]).ready()
        assert web.answers() == [6, 6]

        stalled = web.patch(models={"m": {"source": {"uri": "pvc://models/repository/n"}}}).stalled()
        assert (stalled["reason"], "pvc://models/repository/n" in stalled["message"]) == ("SourceNotFound", True)
    assert (traffic.failures, web.lives()) == ([], lives)


def test_a_first_claim_brings_new_pods_and_only_what_is_copied_needs_room(ns, claim):
    size = 'os.path.getsize(os.path.join(os.path.dirname(__file__), "weights")) / 1e6'
    claim.write({"m/1/model.py": code(size), "m/1/weights": "0" * 3_000_000, "m/2/model.py": "#" * 3_000_000})
    settings = {"server": {"storageSize": "2Mi"}, "rollout": {"drain": "1s"}}
    web = ns.serve(manifest({"m": model(2)}, **settings))
    on_claim = model(source={"uri": "pvc://models/m"}, version=1)
    web.apply(manifest({"m": on_claim}, **settings)).ready()
    lives = web.lives()
    assert web.answers() == [3]

    stalled = web.patch(models={"m": {"version": 2}}).stalled()
    assert (stalled["reason"], "storageSize" in stalled["message"]) == ("NoSpace", True)
    assert (web.answers(), web.lives()) == ([3], lives)

    claim.write({"m/1/weights": "0" * 4_000_000})
    web.until(lambda each: holds(each, "SourceChanged"), "weights that have changed under it")


MAKE_ONNX = """
import pathlib
from onnx import TensorProto, helper
def tensor(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 4])
add = helper.make_node("Add", ["IN", "IN"], ["OUT"])
graph = helper.make_graph([add], "double", [tensor("IN")], [tensor("OUT")])
model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
path = pathlib.Path("/claim/exports/doubler.onnx")
path.parent.mkdir()
path.write_bytes(model.SerializeToString())
"""


@pytest.mark.parametrize("path", sorted(set(EXAMPLES.glob("*.yaml")) - FROM_STORES), ids=lambda path: path.stem)
def test_an_example_serves(request, ns, path):
    example = yaml.safe_load(path.read_text())
    example["spec"]["server"]["image"] = IMAGE
    if "pvc://" in path.read_text():
        request.getfixturevalue("claim").python(MAKE_ONNX)
    served = ns.serve(example)
    assert set(served.status()["models"]) == set(example["spec"]["models"])
    assert served.answers(next(iter(example["spec"]["models"]))) == [2] * example["spec"].get("replicas", 1)
