"""Changes inside running pods, under continuous load."""

import base64

from tests.cluster.harness import eventually
from tests.cluster.models import code, config, instances, manifest, model


def test_apply_wait_and_infer(ns):
    web = ns.model(manifest({"m": model(2)}))
    ns.kubectl("wait", "im/web", "--for=condition=Ready", "--timeout=180s")

    with web.traffic() as traffic:
        assert {(reply.protocol, reply.answer) for reply in traffic.next_replies(3)} == {("grpc", 2), ("http", 2)}
    header, row = (line.split() for line in ns.kubectl("get", "im").splitlines())
    assert header == ["NAME", "READY", "MODELS", "PODS", "REASON", "AGE"]
    assert row[:5] == ["web", "True", "m:1", "1/1", "Serving"]
    status = web.status()
    assert status["models"] == {"m": {"versions": [1], "instances": 1}}
    assert status["endpoints"]["grpc"] == f"web.{ns.name}.svc:8001"
    (rendered,) = (text for key, text in ns.get("cm", "web-config")["data"].items() if key.endswith("config.pbtxt"))
    assert "max_batch_size: 8" in rendered
    eventually(
        lambda: [reason for reason, _ in web.events()] == ["RolloutStarted", "RolloutSucceeded", "Ready"], "Events"
    )


def test_every_kind_of_change_works_without_a_spare_gpu(gpus, ns):
    scaled = code('2 * float(self.config["parameters"].get("scale", {}).get("string_value", 1))')
    server = {"resources": {"limits": {"nvidia.com/gpu": gpus // 3}}}
    spec = model(scaled, 3, version=1, config=config(**instances(1)))
    web = ns.serve(manifest({"m": spec}, replicas=3, server=server))
    restarts = web.restart_counts()

    def change(**fields):
        return web.patch(models={"m": fields}).wait_ready()["models"]["m"]

    with web.traffic() as traffic:
        assert traffic.answers() == {2}
        assert change(version=2)["versions"] == [2]
        assert traffic.answers() == {3}
        assert change(version=1)["versions"] == [1]
        assert traffic.answers() == {2}

        change(files={"1/model.py": {"inline": code(7)}})
        assert web.answers() == [7, 7, 7]
        change(files={"1/model.py": {"inline": scaled}})
        assert web.answers() == [2, 2, 2]

        change(config={"parameters": {"scale": {"string_value": "5"}}})
        assert web.answers() == [10, 10, 10]

        before = web.processes()
        assert change(config=instances(3))["instances"] == 3
        tripled = web.processes()
        assert (len(before), len(tripled)) == (3, 9)
        assert before < tripled
        assert change(config=instances(1))["instances"] == 1
        after = web.processes()
        assert len(after) == 3
        assert after < tripled
        assert traffic.answers() == {10}

    assert traffic.failures == []
    assert web.restart_counts() == restarts


def test_adding_and_removing_instance_group_reloads_nothing(ns):
    web = ns.serve(manifest({"m": model(2)}))
    before = web.processes()
    assert web.patch(models={"m": {"config": instances(2)}}).wait_ready()["models"]["m"]["instances"] == 2
    doubled = web.processes()
    assert web.patch(models={"m": {"config": {"instance_group": None}}}).wait_ready()["models"]["m"]["instances"] == 1
    assert before < doubled > web.processes()


def test_instances_are_added_to_a_model_whose_queue_is_never_empty(ns):
    web = ns.serve(manifest({"m": model(code(2, on_request="time.sleep(0.2)"))}))
    with web.traffic(interval=0, extra_clients=4) as load:
        assert web.patch(models={"m": {"config": instances(2)}}).wait_ready()["models"]["m"]["instances"] == 2
    assert not load.failures


def test_models_are_added_and_removed_beside_one_that_serves(ns):
    web = ns.serve(manifest({"m": model(2), "old": model(3)}))
    restarts = web.restart_counts()
    with web.traffic() as traffic:
        slow = model(code(5, on_load="time.sleep(6)"))  # longer than the probe would forgive
        assert set(web.patch(models={"old": None, "new": slow}).wait_ready()["models"]) == {"m", "new"}
        assert web.answers("new") == [5]
        with web.traffic("old") as gone:
            assert all(reply.error for reply in gone.next_replies(1))
    assert traffic.failures == []
    assert len({reply.who for reply in traffic.replies}) == 1
    assert all(state["status"]["readyReplicas"] == 1 for state in web.states())
    assert web.restart_counts() == restarts


def test_an_old_version_is_kept_for_clients_that_pin_it(ns):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}, rollout={"keepOldVersion": "20s"}))
    with web.traffic(version="1") as pinned, web.traffic() as unpinned:
        assert web.patch(models={"m": {"version": 2}}).wait_ready()["models"]["m"]["versions"] == [1, 2]
        assert pinned.answers() == {2}
        assert unpinned.answers() == {3}
        assert pinned.failures == []
        assert len({reply.who for reply in pinned.replies}) == 1

        web.wait_until(lambda state: state["status"]["models"]["m"]["versions"] == [2], "version 1 to go")
        assert all(reply.error for reply in pinned.next_replies(1))
    assert unpinned.failures == []


COUNTER = code(
    "self.sums[key]",
    on_load="self.sums = {}",
    on_request="key = request.correlation_id(); self.sums[key] = self.sums.get(key, 0) + 1",
)

SEQUENCES = """
import json, sys, numpy as np, tritonclient.grpc as grpc
client, tensor = grpc.InferenceServerClient(sys.argv[1] + ":8001"), grpc.InferInput("IN", [1, 4], "FP32")
tensor.set_data_from_numpy(np.ones((1, 4), np.float32))
first, last = int(sys.argv[2]), int(sys.argv[3])
def ask(key):
    result = client.infer("m", [tensor], sequence_id=key, sequence_start=sys.argv[4] == "start")
    return int(result.as_numpy("OUT")[0, 0])
print(json.dumps([ask(key) for key in range(first, last + 1)]))
"""


def test_scaling_instances_breaks_no_live_sequence(ns):
    batching = {"max_sequence_idle_microseconds": 600_000_000, "oldest": {"max_candidate_sequences": 2}}
    web = ns.serve(manifest({"m": model(COUNTER, config=config(sequence_batching=batching, **instances(1)))}))
    restarts = web.restart_counts()
    assert ns.python(SEQUENCES, web.host, "1", "2", "start") == [1, 1]
    web.patch(models={"m": {"config": instances(2)}}).wait_ready()
    assert ns.python(SEQUENCES, web.host, "3", "4", "start") == [1, 1]
    assert ns.python(SEQUENCES, web.host, "1", "4", "go on") == [2, 2, 2, 2]
    web.patch(models={"m": {"config": instances(1)}}).wait_ready()
    assert ns.python(SEQUENCES, web.host, "1", "4", "go on") == [3, 3, 3, 3]
    assert web.restart_counts() == restarts


SETTINGS = """
import json, sys, urllib.request
def read(path):
    request = urllib.request.Request(f"http://{sys.argv[1]}:8000/v2/{path}", headers={"operator-key": sys.argv[2]})
    return json.load(urllib.request.urlopen(request, timeout=20))
try:
    print(json.dumps([read("logging")["log_verbose_level"], read("trace/setting")["trace_level"]]))
except OSError:
    print("null")
"""


def test_log_and_trace_settings_are_applied_live_and_after_a_restart_and_reset(ns):
    web = ns.serve(manifest({"m": model(2)}, server={"args": ["--trace-config=triton,file=/tmp/trace.json"]}))
    revision, (pod,) = web.status()["currentRevision"], web.pods()
    key = base64.b64decode(ns.get("secret", "web-control")["data"]["key"]).decode()

    def wait_for_settings(*wanted):
        eventually(lambda: ns.python(SETTINGS, pod["status"]["podIP"], key) == list(wanted), f"the settings {wanted}")

    tracing = {"trace_level": ["TIMESTAMPS"], "trace_rate": 1, "log_frequency": 1}
    assert (
        web.patch(server={"logging": {"log_verbose_level": 1}, "tracing": tracing}).wait_ready()["currentRevision"]
        == revision
    )
    wait_for_settings(1, ["TIMESTAMPS"])
    web.answers()
    eventually(lambda: "REQUEST_START" in web.shell(pod, "cat /tmp/trace.json* || true"), "a trace")
    assert "ModelReady" in ns.kubectl("logs", pod["metadata"]["name"], "-c", "triton")

    web.shell(pod, "kill 1")
    eventually(lambda: web.restart_counts()[pod["metadata"]["uid"]] == [0, 1], "a restart")
    wait_for_settings(1, ["TIMESTAMPS"])

    web.patch(server={"logging": None, "tracing": None})
    wait_for_settings(0, ["OFF"])
    assert web.restart_counts() == {pod["metadata"]["uid"]: [0, 1]}
