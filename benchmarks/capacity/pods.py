"""The cost of a server pod.

Each resource has one real pod. Its others are fakes, which no node runs: they have the real one's status and address,
so the operator has its own connections to each, and gets a real agent's and a real Triton's answers.
"""

from benchmarks.capacity.measuring import in_parallel
from tests.cluster.harness import eventually
from tests.cluster.models import manifest, model
from triton_operator.api import names
from triton_operator.kube.kinds import POD
from triton_sandbox.node.network import NODE_NAME

RESOURCES = 20
REPLICAS = 50


def _pods(api, namespace):
    return api.send("GET", POD.path(namespace))["items"]


def serve(api, ns):
    server = {"podTemplate": {"spec": {"schedulerName": "none"}}}
    served = [ns.model(manifest({"m": model(2)}, 1, f"web-{number}", server)) for number in range(RESOURCES)]
    for web in served:
        (pod,) = eventually(web.pods, "a pod")
        name = pod["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": NODE_NAME}}
        api.send("POST", f"{POD.path(ns.name, name)}/binding", binding)
        web.wait_ready()
    return served


def multiply(api, ns, served):
    real = {pod["metadata"]["labels"][names.NAME]: pod for pod in _pods(api, ns.name)}
    for web in served:
        web.patch(replicas=REPLICAS)
    eventually(lambda: len(_pods(api, ns.name)) == RESOURCES * REPLICAS, "the pods to be created", every=5)

    def fake(pod):
        path, like = POD.path(ns.name, pod["metadata"]["name"]), real[pod["metadata"]["labels"][names.NAME]]
        api.send("PATCH", path, {"metadata": {"annotations": like["metadata"]["annotations"]}})
        api.send("PATCH", f"{path}/status", {"status": like["status"]})

    in_parallel(fake, [pod for pod in _pods(api, ns.name) if "nodeName" not in pod["spec"]])
    for web in served:
        web.wait_ready()
