"""`tritonctl status` and `infer`, from outside the cluster, where no pod's address can be reached."""

import json
import os
import signal
import subprocess
from pathlib import Path

from tests.cluster.harness import INTERRUPTIBLE, TIMEOUT, TRITONCTL, eventually
from tests.cluster.models import code, config, ensemble, instances, manifest, model, tensor

WORDS = """\
import numpy as np, triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for word in pb.get_input_tensor_by_name(request, "TEXT").as_numpy()[0].split():
                sender.send(pb.InferenceResponse([pb.Tensor("WORD", np.array([word], dtype=object))]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
STREAMER = {
    "files": {"1/model.py": {"inline": WORDS}},
    "config": {
        "backend": "python",
        "model_transaction_policy": {"decoupled": True},
        "input": [tensor("TEXT", "TYPE_STRING", [1])],
        "output": [tensor("WORD", "TYPE_STRING", [1])],
    },
}
REGISTER = """
import os, tritonclient.grpc
open("/dev/shm/frames", "wb").write(bytes(4096))
key = {"triton-grpc-protocol-operator-key": os.environ["TRITON_OPERATOR_KEY"]}
client = tritonclient.grpc.InferenceServerClient("127.0.0.1:8001")
client.register_system_shared_memory("frames", "/frames", 4096, headers=key)
"""


def as_user(ns, folder, name, *rights):
    """The option for the kubeconfig of a service account with the view role, and these rights."""
    ns.kubectl("create", "serviceaccount", name)
    ns.kubectl("create", "rolebinding", name, "--clusterrole=view", f"--serviceaccount={ns.name}:{name}")
    if rights:
        ns.kubectl("create", "role", name, *rights)
        ns.kubectl("create", "rolebinding", f"{name}-more", f"--role={name}", f"--serviceaccount={ns.name}:{name}")
    kubeconfig = json.loads(ns.kubectl("config", "view", "--minify", "--flatten", "-o=json"))
    kubeconfig["users"][0]["user"] = {"token": ns.kubectl("create", "token", name).strip()}
    (folder / name).write_text(json.dumps(kubeconfig))
    return f"--kubeconfig={folder / name}"


def test_status(ns, tmp_path):
    assert "no InferenceModel" in ns.tritonctl("status").stderr
    slow = code(2, on_request="time.sleep(0.05)")
    spec = {"m": model(slow, 3, version=1, config=config(**instances(2))), "chain": ensemble("m")}
    web = ns.serve(manifest(spec, 2))
    first = web.pods()[0]["metadata"]["name"]
    ns.kubectl("exec", first, "--", "python3", "-c", REGISTER)
    forwarder = as_user(ns, tmp_path, "forwarder", "--verb=get,create", "--resource=pods/portforward")
    viewer = as_user(ns, tmp_path, "viewer")

    def status(*args):
        return json.loads(ns.tritonctl("status", "web", "-o", "json", *args).stdout)

    def while_all_work():
        found = status()
        return all(pod["models"][1]["computeMs"] for pod in found["pods"]) and found

    with web.traffic(interval=0, extra_clients=2):
        found = eventually(while_all_work, "requests on every pod")
    for pod in found["pods"]:
        assert (pod["state"], pod["triton"][:2], pod["error"]) == ("Ready", "2.", None)
        assert [(m["name"], m["version"], m["instances"]) for m in pod["models"]] == [("chain", 1, 0), ("m", 1, 2)]
        assert pod["models"][1]["computeMs"] >= 50
        assert 0 < pod["models"][1]["requestsPerSecond"] < 60
    region = {"kind": "system", "name": "frames", "bytes": 4096, "key": "/frames"}
    assert [pod["sharedMemory"] for pod in found["pods"]] == [[region], []]

    assert [(len(pod["models"]), pod["sharedMemory"]) for pod in status(forwarder)["pods"]] == [(2, None)] * 2
    assert all("pods/portforward" in pod["error"] for pod in status(viewer)["pods"])
    assert "pods/portforward" in ns.tritonctl_error("infer", "web", "m", viewer)

    command = ["timeout", str(TIMEOUT), *INTERRUPTIBLE, "status", "-n", ns.name, "--watch", "-o", "json"]
    with subprocess.Popen(command, env=ns.cluster.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watching:
        readings = (json.loads(line)["items"][0] for line in watching.stdout)
        assert next(readings)["rollout"] is None
        web.patch(
            models={"m": {"version": 2}}, rollout={"steps": [{"pods": 1, "pause": True}, {"pods": 2}]}
        ).wait_paused()
        next(each for each in readings if [p["models"][-1]["version"] for p in each["pods"] if p["models"]] == [2, 1])
        watching.send_signal(signal.SIGINT)
        assert b"Traceback" not in watching.communicate()[1]
    text = ns.tritonctl("status", "im/web").stdout
    for words in ("Paused=True (AwaitingPromotion)", "Rolling, step 1 of 2", "system shared memory frames, 4.0 KiB"):
        assert words in text
    assert [line.split()[3:6] for line in text.splitlines() if line.startswith(f"{first} ")][1] == ["m", "2", "2"]


def test_infer_and_completion(ns, tmp_path):
    wide = config(input=[tensor("IN", dims=[-1])], output=[tensor("OUT", dims=[-1]), config()["output"][1]])
    ns.serve(
        manifest(
            {
                "m": model(
                    2,
                    code(3, on_request="assert x.sum() < 10**6, 'too much'"),
                    config=wide | {"version_policy": {"all": {}}},
                ),
                "words": STREAMER,
            }
        )
    )

    def infer(*args, inputs=None):
        if inputs:
            (tmp_path / "request.json").write_text(json.dumps({"inputs": [inputs]}), "utf-8-sig")
        said = ns.tritonctl("infer", "web", *args, *(["-f", tmp_path / "request.json"] if inputs else []), "-o", "json")
        return [json.loads(line)["outputs"][0]["data"] for line in said.stdout.splitlines()]

    assert infer("m") == infer("m", "--stream") == [[3]]
    assert infer("m", "--version=1", "--shape=IN:2,300000") == [[2] * 600_000]
    assert infer("m", inputs={"name": "IN", "datatype": "FP32", "shape": [1, 2], "data": [[1, 2]]}) == [[3, 6]]
    assert infer("words", inputs={"name": "TEXT", "datatype": "BYTES", "shape": [1], "data": ["a ö"]}) == [["a"], ["ö"]]

    given = {"name": "IN", "datatype": "FP32", "shape": [1, 2], "data": [1, 2], "parameters": {}}
    top = {"inputs": [given], "outputs": [{"name": "OUT", "parameters": {"classification": 1}}]}
    (tmp_path / "top.json").write_text(json.dumps(top))
    assert infer("m", "-f", tmp_path / "top.json") == [["6.000000:1"]]
    (tmp_path / "huge.json").write_text(json.dumps({"inputs": [given | {"data": [1, 1e300]}]}))
    assert "1e+300 at index 1, which is not FP32" in ns.tritonctl_error(
        "infer", "web", "m", "-f", tmp_path / "huge.json"
    )

    assert "It has: m, words" in ns.tritonctl_error("infer", "web", "n")
    assert "It has: 1, 2" in ns.tritonctl_error("infer", "web", "m", "--version=7")
    assert "too much" in ns.tritonctl_error("infer", "web", "m", "--shape=IN:4,300000")
    (tmp_path / "short.json").write_text(
        '{"inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 2], "data": [1]}]}'
    )
    assert "shape [1, 2] takes 2" in ns.tritonctl_error("infer", "web", "m", "-f", tmp_path / "short.json")

    def kubectl(*args):
        env = ns.cluster.env | {"PATH": f"{Path(TRITONCTL).parent}{os.pathsep}{ns.cluster.env['PATH']}"}
        return subprocess.check_output(["kubectl", *args], env=env, text=True).splitlines()

    assert kubectl("triton", "infer", "web", "m", "-n", ns.name)[0] == "OUT FP32 [1, 1]: 3"
    assert kubectl("__complete", "triton", "st") == ["status", ":4"]
    assert kubectl("__complete", "triton", "status", "-n", ns.name, "") == ["web", ":4"]
    assert kubectl("__complete", "triton", "infer", "-n", ns.name, "web", "w") == ["words", ":4"]
