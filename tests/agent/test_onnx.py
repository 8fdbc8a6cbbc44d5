"""ONNX models whose weights are in other files, read by the real onnx and ONNX Runtime in a real Triton."""

import itertools
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from tritonclient.grpc import InferenceServerClient, InferInput

from tests.cluster.models import check, code, config
from tests.profiler.sleeping_models import running, write_tritonserver
from tests.revisions.building import resource
from tests.stores.fake_hub import FakeHub
from tests.stores.fakes import FakeWeb
from tests.stores.packing import sha256, tgz
from triton_operator.agent import external_data
from triton_operator.revisions import trial
from triton_operator.revisions.layouts import layout_of
from triton_sandbox.triton import environment

DATA = "sub földer/weights.0"
WEIGHTS_SIZE = 2**20

# The model is OUT = IN * W, where W is the first number of its external data.
BUILD = f"""
import sys
from onnx import TensorProto, helper
weights = TensorProto(name="W", data_type=TensorProto.FLOAT, dims=[1], data_location=TensorProto.EXTERNAL)
for key, value in (("location", {DATA!r}), ("length", "4")):
    weights.external_data.add(key=key, value=value)
IN, OUT = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in ("IN", "OUT"))
graph = helper.make_graph([helper.make_node("Mul", ["IN", "W"], ["OUT"])], "g", [IN], [OUT], [weights])
model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
sys.stdout.buffer.write(model.SerializeToString())
"""
# These are all the fields that the agent looks at, for the tests that need no Triton.
STAND_IN = b"\x08\x08\x3a\x00\x0a\x08location\x12" + bytes([len(DATA.encode())]) + DATA.encode()


def loading(path):
    """Python code that reads the model at `path`, below its own model's folder, with both libraries."""
    lines = [
        "import onnx, onnxruntime",
        f"path = os.path.join(args['model_repository'], {path!r}.format(args['model_version']))",
        "self.factor = onnx.numpy_helper.to_array(onnx.load(path, 'protobuf').graph.initializer[0])",
        "assert onnxruntime.InferenceSession(path).run(None, dict(IN=np.ones(1, 'f')))[0] == self.factor",
    ]
    return code("self.factor", on_load="; ".join(lines))


def weights(factor):
    return np.float32(factor).tobytes().ljust(WEIGHTS_SIZE, b"\0")


class Sources(ExitStack):
    """Each method stores a model's files in one kind of source, and returns the fields that name them."""

    def __init__(self, pod, request):
        super().__init__()
        self._pod, self._request = pod, request

    def pvc(self, files):
        for path, data in files.items():
            (self._pod.pvc / "m" / path).parent.mkdir(parents=True, exist_ok=True)
            (self._pod.pvc / "m" / path).write_bytes(data)
        return {"source": {"uri": "pvc://models/m"}}

    def bucket(self, files):
        (bucket := self._request.getfixturevalue("bucket")).put(files)
        return {"source": {"uri": f"{bucket.uri}/m", **self._pod.mount_secret(bucket.server.keys())}}

    def hub(self, files):
        return {"source": {"uri": "hf://org/repo", **self._pod.mount_secret(self.enter_context(FakeHub(files)).secret)}}

    def archive(self, files):
        return {"source": self._at_url(tgz(files))}

    def urls(self, files):
        return {"files": {path: self._at_url(data) for path, data in files.items()}}

    def inline(self, files):
        """The external data is text, and the rest is on a PVC."""
        texts = {path: {"inline": data[:4].decode()} for path, data in files.items() if path.endswith(DATA)}
        return self.pvc({path: data for path, data in files.items() if path not in texts}) | {"files": texts}

    def _at_url(self, data):
        return {"uri": self.enter_context(FakeWeb(lambda _: (200, {}, data))).url + "/file", "sha256": sha256(data)}


class Rollouts:
    """Takes a pod through the layouts that the controller would assign."""

    def __init__(self, pod, fields):
        self.pod, self._fields = pod, fields | {"config": config(), "checks": [check(0)]}
        self.good = pod.serve({"m": self._fields | {"version": 1}})

    def begin(self, **changes):
        """Lay out a candidate's trial, and return its hidden name."""
        models = {"m": self._fields | changes}
        self.candidate = self.pod.resolve(models, self.good)
        self.trial = trial.on_serving_pod(resource(models).spec, self.candidate, self.good, layout_of(self.good))
        self.keeping_old = layout_of(self.candidate, [self.good])
        self.pod.publish(self.good, self.candidate, layouts=[self.trial.rendered, self.keeping_old])
        self.lay_out(self.trial.rendered)
        return self.trial.unload[0]

    def lay_out(self, rendered):
        self.pod.restart_agent()
        self.pod.lay_out(rendered.layout)

    def finish(self):
        self.lay_out(layout_of(self.candidate))
        self.good = self.candidate
        self.pod.publish(self.good)
        self.pod.until(lambda _: self.pod.agent.fetcher.idle)


@pytest.fixture
def sources(pod, request, worker_thread):
    with Sources(pod, request) as sources:
        yield sources


@pytest.fixture(scope="module")
def graph():
    return subprocess.check_output([environment() / "bin/python3", "-c", BUILD])


@pytest.fixture(scope="module")
def tritonserver(tmp_path_factory):
    """This is found before the pod's fixture changes HOME, and with it the place of the download."""
    return write_tritonserver(tmp_path_factory.mktemp("bin"))


@pytest.fixture
def triton(pod, tmp_path, tritonserver):
    """The real Triton on the pod's /models. As in a pod, Python cannot write its bytecode there."""
    (program := tmp_path / "read-only").write_text(
        f'#!/bin/sh\nexec unshare --map-root-user --mount sh -c \'mount -o bind,ro "$0" "$0" && exec "$@"\' '
        f'{pod.volumes.data} {tritonserver} "$@"\n'
    )
    program.chmod(0o755)
    with (
        running(program, pod.models, "--disable-auto-complete-config") as address,
        InferenceServerClient(address) as client,
    ):
        yield client


def answer(triton, name, version=""):
    """Load the model, and return its factor and its process."""
    triton.load_model(name)
    ones = InferInput("IN", [1, 4], "FP32").set_data_from_numpy(np.ones((1, 4), np.float32))
    result = triton.infer(name, [ones], version)
    return result.as_numpy("OUT")[0, 0], result.as_numpy("WHO")[0, 0]


def two_versions(graph, name="model.onnx"):
    files = {"model.py": loading(f"{{}}/{name}").encode(), name: graph}
    return {f"{n}/{path}": data for n in (1, 2) for path, data in (files | {DATA: weights(n + 1)}).items()}


@pytest.mark.triton
@pytest.mark.parametrize(
    "kind", [pytest.param("bucket", marks=pytest.mark.download), "urls", "archive", "hub", "pvc", "inline"]
)
def test_both_libraries_read_it_in_every_step_of_a_rollout(pod, sources, triton, graph, kind):
    rollouts = Rollouts(pod, getattr(sources, kind)(two_versions(graph)))
    first = answer(triton, "m")
    assert first[0] == 2

    assert answer(triton, rollouts.begin(version=2))[0] == 3
    rollouts.lay_out(rollouts.keeping_old)
    assert (answer(triton, "m", "1"), (second := answer(triton, "m"))[0]) == (first, 3)
    rollouts.finish()

    hidden = rollouts.begin(version=2, config=config(max_batch_size=4))
    assert (answer(triton, hidden)[0], answer(triton, "m")) == (3, second)
    rollouts.finish()
    assert answer(triton, "m")[0] == 3


@pytest.mark.triton
def test_a_model_of_any_name_among_the_shared_files(pod, sources, triton, graph):
    scripts = {f"{n}/model.py": loading("net.bin").encode() for n in (1, 2)}
    rollouts = Rollouts(pod, sources.pvc(scripts | {"net.bin": graph, DATA: weights(5)}))
    first = answer(triton, "m")
    assert (answer(triton, rollouts.begin(version=2))[0], answer(triton, "m")) == (5, first)
    rollouts.finish()
    assert answer(triton, "m")[0] == 5


def is_accepted(path, factor):
    return not path.is_symlink() and path.stat().st_nlink == 1 and path.read_bytes() == weights(factor)


def copies_on_disk(pod):
    return sum(path.lstat().st_size == WEIGHTS_SIZE for path in pod.volumes.data.rglob("*"))


def test_a_new_version_is_on_the_disk_once_through_trials_and_rollbacks(pod, sources):
    rollouts = Rollouts(pod, sources.pvc(two_versions(STAND_IN)))
    serving, hidden = pod.inode_times("m/1"), rollouts.begin(version=2)
    steps = [(rollouts.trial.rendered, hidden), (layout_of(rollouts.candidate), "m")]
    for rendered, name in steps * 2:
        rollouts.lay_out(rendered)
        assert is_accepted(pod.models / name / "2" / DATA, 3)
        rollouts.lay_out(layout_of(rollouts.good))
        assert (copies_on_disk(pod), pod.inode_times("m/1")) == (2, serving)
    rollouts.finish()
    assert (copies_on_disk(pod), is_accepted(pod.models / "m/2" / DATA, 3)) == (1, True)


def test_a_trial_of_files_that_are_serving_gets_a_copy_until_the_rollout_ends(pod, sources):
    rollouts = Rollouts(pod, sources.pvc(two_versions(STAND_IN)))
    serving, hidden = pod.inode_times("m/1"), rollouts.begin(version=1, config=config(max_batch_size=4))
    assert (copies_on_disk(pod), is_accepted(pod.models / hidden / "1" / DATA, 2)) == (2, True)
    rollouts.finish()
    assert (copies_on_disk(pod), pod.inode_times("m/1")) == (1, serving)


def test_a_trials_copy_keeps_to_the_disk_budget(new_pod, request):
    pod = new_pod(storage_bytes=WEIGHTS_SIZE * 3 // 2)
    rollouts = Rollouts(pod, Sources(pod, request).pvc(two_versions(STAND_IN)))
    pod.lay_out = pod.assign
    rollouts.begin(version=1, config=config(max_batch_size=4))
    ((artifact, failure),) = pod.until(lambda status: status.failures).items()
    assert (artifact, failure.reason) == (rollouts.good.models[0].artifacts["1"], "NoSpace")
    assert "a copy of the ONNX external data of version 1 of m for its trial" in failure.message


def test_other_files_under_the_same_version_and_back(pod, sources):
    rollouts = Rollouts(pod, sources.pvc(two_versions(STAND_IN)))
    rollouts.begin(version=1, files={f"1/{DATA}": {"uri": f"pvc://models/m/2/{DATA}"}})
    for each, factor in ((rollouts.candidate, 3), (rollouts.good, 2), (rollouts.candidate, 3)):
        rollouts.lay_out(layout_of(each))
        assert (copies_on_disk(pod), is_accepted(pod.models / "m/1" / DATA, factor)) == (2, True)


def test_a_later_revision_copies_the_data_instead_of_downloading_it(pod, worker_thread):
    with FakeHub(two_versions(STAND_IN)) as hub:
        rollouts = Rollouts(pod, {"source": {"uri": "hf://org/repo", **pod.mount_secret(hub.secret)}})
        rollouts.begin(version=1, files={"1/model.py": {"inline": "edited"}})
        rollouts.finish()
    assert (sum("weights" in path for path in hub.resolved()), is_accepted(pod.models / "m/1" / DATA, 2)) == (1, True)


def test_only_external_data_is_copied_from_a_pvc(pod, sources):
    Rollouts(pod, sources.pvc(two_versions(STAND_IN) | {"1/other.bin": weights(9)}))
    assert {path for path in pod.files() if (pod.models / "m" / path).is_symlink()} == {"1/model.onnx", "1/other.bin"}


class CrashError(Exception):
    pass


@pytest.mark.parametrize("then", ["goes on", "goes back", "has no state"])
def test_a_crash_at_any_step_of_a_move_loses_nothing(pod, sources, monkeypatch, then):
    rollouts = Rollouts(pod, sources.pvc(two_versions(STAND_IN)))
    hidden = rollouts.begin(version=2)
    rename = type(pod.models).rename
    for crash_at in itertools.count():
        steps = itertools.count()

        def crashing(path, target, steps=steps, crash_at=crash_at):
            rename(path, target)
            if next(steps) == crash_at:
                raise CrashError

        rollouts.lay_out(rollouts.trial.rendered)
        with monkeypatch.context() as patch:
            patch.setattr(type(pod.models), "rename", crashing)
            try:
                rollouts.lay_out(layout_of(rollouts.candidate))
                break
            except CrashError:
                pass
        if then == "has no state":
            (pod.volumes.data / "state.json").unlink()
        if then == "goes back":
            pod.assign(rollouts.trial.rendered.layout)
        pod.restart_agent()
        pod.until(lambda status: status.serial == pod.assignment.serial)
        assert is_accepted(pod.models / (hidden if then == "goes back" else "m") / "2" / DATA, 3), crash_at
    assert crash_at > 5


@pytest.mark.parametrize("offset", [0, external_data.CHUNK - 20, external_data.CHUNK - 8])
@pytest.mark.parametrize("name", ["data", "./data", "a/" + "long" * 50])
def test_a_location_is_found_anywhere_in_a_model(tmp_path, offset, name):
    length = bytes([len(name)] if len(name) < 128 else [len(name) % 128 + 128, len(name) // 128])
    entries = b"\x0a\x08location\x12" + length + name.encode() + b"\x0a\x08location\x12\x06absent"
    (tmp_path / "net").mkdir()
    (tmp_path / "net/model").write_bytes(b"\x08\x08\x12" + bytes(offset) + entries)
    (tmp_path / "notes").write_bytes(b"\x0a\x08location\x12\x05notes")
    (data := tmp_path / "net" / name).parent.mkdir(exist_ok=True)
    data.touch()
    paths = {"net/model", "notes", str(data.relative_to(tmp_path))}
    assert external_data.find(tmp_path, paths, lambda: None) == [str(data.relative_to(tmp_path))]
