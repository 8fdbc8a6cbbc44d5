"""Models on a PersistentVolumeClaim, and the examples."""

import pytest
import yaml

from tests.cluster.harness import EXAMPLES, is_true
from tests.cluster.models import IMAGE, code, instances, manifest, model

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
# Triton may give an added instance a client's request before the sample, so the order is not recorded.
NOTES_SAMPLE = "if x.tobytes() == b'sixteen bytes...' * len(x): open(f'/tmp/warmed-{os.getpid()}', 'w').close()"


def warmed_up(web):
    """The processes that have been sent the warm-up sample."""
    return {
        f"{pod['metadata']['name']}/{path.removeprefix('/tmp/warmed-')}"
        for pod in web.pods()
        for path in web.shell(pod, "ls /tmp/warmed-*").split()
    }


def test_a_source_is_resolved_once_for_each_revision(ns, pvc):
    files = {"config.pbtxt": CONFIG, "labels.txt": "a\nb\nc\nd\n", "warmup/sample": "sixteen bytes...", "factor": "3"}
    files |= {"1/model.py": code(2), "2/model.py": code(READS_BESIDE, on_request=NOTES_SAMPLE)}
    pvc.write({f"repository/m/{path}": text for path, text in files.items()})
    web = ns.serve(manifest({"m": {"source": {"uri": "pvc://models/repository/m"}}}))
    assert (web.status()["models"]["m"]["versions"], web.answers()) == ([2], [3])

    pvc.write({"repository/m/3/model.py": code(4), "factors/five": "5"})
    web.patch(replicas=2).wait_ready()
    assert web.answers() == [3, 3]
    assert web.processes() <= warmed_up(web)

    restarts = web.restart_counts()
    with web.traffic() as traffic:
        web.patch(models={"m": {"configUnset": ["dynamic_batching"]}}).wait_ready()
        assert web.answers() == [4, 4]
        assert "dynamic_batching" not in web.shell(web.pods()[0], "cat /models/m/config.pbtxt")

        web.patch(models={"m": {"version": 2, "files": {"factor": {"uri": "pvc://models/factors/five"}}}}).wait_ready()
        assert web.answers() == [5, 5]
        before = web.processes()
        web.patch(models={"m": {"config": instances(2)}}).wait_ready()
        assert before < web.processes() <= warmed_up(web)

        assert web.patch(models={"m": {"version": 4}}).wait_stalled()["reason"] == "InvalidSpec"
        pvc.write({"repository/m/4/model.py": code(6)})
        web.annotate("retry", web.status()["updateRevision"]).wait_ready()
        assert web.answers() == [6, 6]

        stalled = web.patch(models={"m": {"source": {"uri": "pvc://models/repository/n"}}}).wait_stalled()
        assert (stalled["reason"], "pvc://models/repository/n" in stalled["message"]) == ("SourceNotFound", True)
    assert (traffic.failures, web.restart_counts()) == ([], restarts)


def test_adding_a_pvc_needs_new_pods_and_only_copied_files_count_against_storage_size(ns, pvc):
    size = 'os.path.getsize(os.path.join(os.path.dirname(__file__), "weights")) / 1e6'
    pvc.write({"m/1/model.py": code(size), "m/1/weights": "0" * 3_000_000, "m/2/model.py": "#" * 3_000_000})
    settings = {"server": {"storageSize": "2Mi"}, "rollout": {"drain": "1s"}}
    web = ns.serve(manifest({"m": model(2)}, **settings))
    on_pvc = model(source={"uri": "pvc://models/m"}, version=1)
    web.apply(manifest({"m": on_pvc}, **settings)).wait_ready()
    restarts = web.restart_counts()
    assert web.answers() == [3]

    stalled = web.patch(models={"m": {"version": 2}}).wait_stalled()
    assert (stalled["reason"], "storageSize" in stalled["message"]) == ("NoSpace", True)
    assert (web.answers(), web.restart_counts()) == ([3], restarts)

    pvc.write({"m/1/weights": "0" * 4_000_000})
    web.wait_until(lambda each: is_true(each, "SourceChanged"), "weights that have changed under it")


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
        request.getfixturevalue("pvc").python(MAKE_ONNX)
    served = ns.serve(example)
    assert set(served.status()["models"]) == set(example["spec"]["models"])
    assert served.answers(next(iter(example["spec"]["models"]))) == [2] * example["spec"].get("replicas", 1)
