"""A bad change ends Stalled with its cause, and costs neither a request nor a restart."""

import pytest

from tests.cluster.harness import eventually, is_true
from tests.cluster.models import check, code, config, ensemble, manifest, model, tensor, warmup

GOOD = model(2)
ERROR_RESPONSE = "return pb.InferenceResponse(error=pb.TritonError('worn'))"  # a success in Triton's statistics


def with_version_2(text, **fields):
    return model(2, text, **fields)


BAD = [
    (with_version_2("def broken(:"), "LoadFailed", "SyntaxError"),
    (with_version_2(code(3, on_load="raise ValueError('no 🚫')")), "LoadFailed", "no 🚫"),
    (model(code(3, on_load="raise ValueError('same number')")), "LoadFailed", "same number"),
    (with_version_2(code(3, on_load="raise ValueError('first' + 'x' * 100_000)")), "LoadFailed", "ValueError: firstx"),
    (model(2, version=9), "InvalidSpec", "9"),
    (with_version_2(3, checks=[check(2)]), "CheckFailed", '"OUT" has 3.0 at index 0, not 2'),
    (with_version_2(code(2, on_request=ERROR_RESPONSE), checks=[check(2)]), "CheckFailed", "worn"),
    (model(2, config=config(backend="nonesuch")), "LoadFailed", "nonesuch"),
    (model(2, config=config(output=[tensor("OUT", dims=[0])])), "InvalidSpec", "OUT"),
]


def test_bad_models_stall_and_the_last_good_revision_keeps_serving(ns):
    web = ns.serve(manifest({"m": GOOD}, replicas=2))
    restarts, good = web.restart_counts(), web.status()["currentRevision"]
    with web.traffic() as traffic:
        for bad, reason, cause in BAD:
            stalled = web.apply(manifest({"m": bad}, replicas=2)).wait_stalled()
            assert (stalled["reason"], cause in stalled["message"]) == (reason, True), stalled
            assert web.answers() == [2, 2]
            status = web.status()
            assert (status["currentRevision"], status["models"]["m"]["versions"]) == (good, [1])
        assert {reply.answer for reply in traffic.replies} == {2}

        web.apply(manifest({"m": with_version_2(3, checks=[check(3)])}, replicas=2)).wait_ready()
        assert web.answers() == [3, 3]
    assert traffic.failures == []
    assert web.restart_counts() == restarts
    assert "Stalled" not in {each["type"] for each in web.status()["conditions"]}


def test_a_warmup_that_raises_never_crashes_triton(ns):
    """Inside Triton, such a warm-up ends in a segmentation fault about one time in four."""
    web = ns.serve(manifest({"m": GOOD}))
    restarts = web.restart_counts()
    raises = with_version_2(code(3, on_request="raise ValueError('cold')"), config=config(**warmup()))
    with web.traffic() as traffic:
        stalls = [web.apply(manifest({"m": raises})).wait_stalled()]
        revision = web.status()["updateRevision"]
        stalls += [web.annotate("retry", f"{revision}@{n}").wait_stalled() for n in range(19)]
    assert [(each["reason"], "cold" in each["message"]) for each in stalls] == [("WarmupFailed", True)] * 20
    assert [reason for reason, _ in web.events()].count("WarmupFailed") == 20
    assert traffic.failures == []
    assert web.restart_counts() == restarts


def test_a_warmup_runs_count_times_before_the_first_client(ns):
    unbatched = {"max_batch_size": 0, "input": [tensor("IN", dims=[1, 4])], "output": [tensor("OUT", dims=[1, 4])]}
    counting = config(**unbatched, **warmup(count=256))
    counting["model_warmup"][0]["inputs"]["IN"]["dims"] = [1, 4]
    web = ns.serve(manifest({"m": model(code("self.calls - 1"), config=counting)}))
    assert web.answers() == [256]

    text = """
        backend: "python" max_batch_size: 0
        input { name: "IN" data_type: TYPE_FP32 dims: [1, 4] }
        output { name: "OUT" data_type: TYPE_FP32 dims: [1, 4] }
        model_warmup {
          name: "sample" batch_size: 256
          inputs { key: "IN" value { data_type: TYPE_FP32 dims: [1, 4] zero_data: true } }
        }"""
    stalled = web.apply(manifest({"m": model(2, config={}, configPbtxt=text)})).wait_stalled()
    assert (stalled["reason"], "count: 256" in stalled["message"]) == ("InvalidSpec", True)
    assert web.answers() == [257]  # the same process, which nothing else has asked
    assert [reason for reason, _ in web.events()].count("RolloutStarted") == 1


def test_a_warmup_may_read_a_file_beside_its_folder(ns):
    def warmed(text):
        written = model(text, config=config(**warmup(input_data_file="../x y.bin")))
        return manifest(
            {
                "m": written
                | {"files": written["files"] | {"x y.bin": {"inline": "a" * 16}, "warmup/unused": {"inline": ""}}}
            }
        )

    web = ns.serve(warmed(code(2)))
    stalled = web.apply(warmed(code(3, on_request="raise ValueError(x.tobytes())"))).wait_stalled()
    assert (stalled["reason"], "a" * 16 in stalled["message"]) == ("WarmupFailed", True)


def test_a_hung_load_times_out_and_its_pod_is_replaced(ns):
    settings = {"server": {"args": ["--exit-timeout-secs=1"]}}
    web = ns.serve(manifest({"m": GOOD}, **settings))
    before = set(web.restart_counts())
    with web.traffic() as traffic:
        hangs = with_version_2(code(3, on_load="time.sleep(600)"))
        stalled = web.apply(manifest({"m": hangs}, rollout={"loadTimeout": "5s"}, **settings)).wait_stalled()
        assert stalled["reason"] == "LoadTimedOut"
        assert not before & set(web.restart_counts())
        assert all(is_true(state, "Available") for state in web.states())

        web.apply(manifest({"m": with_version_2(3)}, **settings)).wait_ready()
        assert web.answers() == [3]
    assert traffic.failures == []


def test_triton_restarts_on_the_last_good_revision_after_a_candidate_kills_it(ns):
    web = ns.serve(manifest({"m": GOOD}))
    (uid,) = web.restart_counts()
    kills = with_version_2(code(3, on_load="os.kill(os.getppid(), 9); time.sleep(60)"))
    assert web.apply(manifest({"m": kills})).wait_stalled()["reason"] == "Crashed"
    eventually(lambda: web.status()["readyReplicas"] == 1, "the pod to serve again")
    assert web.answers() == [2]
    assert web.restart_counts() == {uid: [0, 1]}


def test_a_bad_first_revision_can_be_fixed(ns):
    web = ns.model(manifest({"m": model(2, version=7)}))
    assert web.wait_stalled()["reason"] == "InvalidSpec"
    assert web.pods() == []

    assert web.apply(manifest({"m": model(3, checks=[check(2)])})).wait_stalled()["reason"] == "CheckFailed"
    assert web.apply(manifest({"m": model("import nonesuch")})).wait_stalled()["reason"] == "LoadFailed"
    assert not any(is_true(state, "Available") for state in ns.history)

    web.apply(manifest({"m": model(2, checks=[check(2)])})).wait_ready()
    assert web.answers() == [2]


STREAM = """
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            x, sender = pb.get_input_tensor_by_name(request, "IN").as_numpy(), request.get_response_sender()
            for factor in {factors}:
                sender.send(pb.InferenceResponse([pb.Tensor("OUT", x * factor)]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


@pytest.mark.parametrize("name", ["m", "all"], ids=["decoupled", "ensemble"])
def test_checks_run_on_streaming_models(ns, name):
    def streams(*factors):
        decoupled = config(output=[tensor("OUT")], model_transaction_policy={"decoupled": True}, **warmup())
        models = {"m": model(STREAM.format(factors=factors), config=decoupled), "all": ensemble("m")}
        models[name]["checks"] = [check(1) | {"outputs": [{"name": "OUT", "data": [1] * 4 + [2] * 4}]}]
        return manifest(models)

    web = ns.serve(streams(1, 2))
    stalled = web.apply(streams(1, 2, 3)).wait_stalled()
    assert f'{name}: check "answers"' in stalled["message"]
    assert "has 12 values, not 8" in stalled["message"]
    web.apply(streams(1.0, 2.0)).wait_ready()
    assert [reason for reason, _ in web.events()].count("TrialPassed") == 2


def test_a_field_that_triton_is_too_old_for_is_named(ns):
    web = ns.serve(manifest({"m": GOOD}))
    control = {"metric_identifier": {"family": "f"}, "histogram_options": {"buckets": [1]}}
    web.patch(models={"m": {"config": {"model_metrics": {"metric_control": [control]}}}})
    release = ns.python(RELEASE, web.host)
    if tuple(map(int, release.split(".")[:2])) > (2, 51):
        pytest.skip(f"Triton {release} may know model_metrics")
    stalled = web.wait_stalled()
    assert (stalled["reason"], "model_metrics" in stalled["message"]) == ("TritonTooOld", True)


RELEASE = """
import json, sys, urllib.request
print(json.dumps(json.load(urllib.request.urlopen(f"http://{sys.argv[1]}:8000/v2", timeout=20))["version"]))
"""
