"""The autoscaler on real servers, and a HorizontalPodAutoscaler on the scale subresource."""

import itertools
import json

from tests.cluster.harness import condition, eventually, is_true
from tests.cluster.models import code, config, instances, manifest, model

SLEEP = "time.sleep(0.2)"
ONE_DEVICE = "import fcntl; lock = open('/tmp/device', 'w'); fcntl.flock(lock, fcntl.LOCK_EX); time.sleep(0.2)"
AT_MOST_TWO_INSTANCES = (
    "import glob; open(f'/tmp/instance{os.getpid()}', 'w');"
    " assert sum(os.path.exists('/proc/' + f[13:]) for f in glob.glob('/tmp/instance*')) < 3, 'no room'"
)


def scaling(**settings):
    return {"autoscaling": {"targetQueueTime": "120ms", **settings}}


def serve(ns, resource):
    return ns.serve(resource).from_now_on()


def size(state):
    return state["status"]["readyReplicas"], state["status"]["models"].get("m", {}).get("instances", 0)


def decisions(web):
    reasons = (reason for reason, _ in web.events() if reason.startswith(("Instances", "Pods")))
    return [reason for reason, _ in itertools.groupby(reasons)]


def queue_time(ns):
    pods = json.loads(ns.tritonctl("status", "web", "-o", "json").stdout)["pods"]
    rows = [row for pod in pods for row in pod["models"] if row["queueMs"] is not None]
    return sum(row["queueMs"] * row["requestsPerSecond"] for row in rows) / sum(
        row["requestsPerSecond"] for row in rows
    )


def test_more_load_adds_instances_then_pods_and_less_load_removes_them(ns):
    settings = scaling(maxInstances={"m": 2}, maxReplicas=3, scaleDownAfter="2s")
    web = serve(ns, manifest({"m": model(code(2, on_request=SLEEP))}, **settings))
    first, restarts = web.processes(), web.restart_counts()

    with web.traffic(interval=0.5) as trickle:
        with web.traffic(interval=0, extra_clients=4) as load:
            web.wait_until(lambda state: size(state) == (1, 2), "another instance")
            assert first < {reply.who for reply in load.next_replies(5)}
            web.wait_until(lambda state: size(state) >= (2, 2), "more pods")
            eventually(lambda: queue_time(ns) < 120, "short queues")
        web.from_now_on()
        assert not load.failures
        web.wait_until(lambda state: size(state)[0] == 1, "the pods to go")
        trickle.next_replies(3)
    assert not trickle.failures
    web.wait_until(lambda state: size(state) == (1, 1), "the instance to go")

    assert (decisions(web)[:2], decisions(web)[-1]) == (["InstancesAdded", "PodsAdded"], "InstancesRemoved")
    assert "scaling m from 2 to 1 instances" in web.status()["autoscaling"]["message"]
    since_ready = list(itertools.dropwhile(lambda state: not is_true(state, "Ready"), ns.history))
    assert {state["metadata"]["generation"] for state in since_ready} == {1}
    assert {condition(state, "Ready")["reason"] for state in since_ready} - {"Unreachable"} == {"Serving"}
    assert [*web.restart_counts().values()] == [*restarts.values()]


def test_instances_that_do_not_help_are_replaced_by_a_pod(ns):
    settings = scaling(maxInstances={"m": 4}, maxReplicas=2)
    web = serve(ns, manifest({"m": model(code(2, on_request=ONE_DEVICE), config=config(**instances(1)))}, **settings))
    with web.traffic(interval=0, extra_clients=3) as load:
        web.wait_until(lambda state: size(state) == (2, 1), "a second pod")
        web.wait_until(lambda state: "Raise maxInstances" in state["status"]["autoscaling"]["limited"], "its limits")
    assert (decisions(web), load.failures) == (["InstancesAdded", "InstancesDidNotHelp", "PodsAdded"], [])


def test_a_failed_instance_count_is_reverted_and_the_last_one_survives_a_rollout_and_a_restart(ns):
    versions = model(code(2, AT_MOST_TWO_INSTANCES, SLEEP), code(3, on_request=SLEEP), version=1)
    web = serve(ns, manifest({"m": versions}, **scaling(maxInstances={"m": 3})))
    with web.traffic(interval=0, extra_clients=4) as load:
        web.wait_until(lambda state: state["status"]["autoscaling"]["limited"], "its limits")
    assert (decisions(web), load.failures) == (["InstancesAdded", "InstancesFailed"], [])
    assert "no room" in web.status()["autoscaling"]["message"]

    web.patch(models={"m": {"version": 2}}).wait_ready()
    assert {size(state) for state in web.states() if state["status"]["models"]} == {(1, 2)}
    assert (web.answers(), len(web.processes())) == ([3], 2)

    (pod,) = web.pods()
    web.from_now_on().shell(pod, "kill 1")
    eventually(lambda: web.restart_counts()[pod["metadata"]["uid"]] == [0, 1], "a restart")
    web.from_now_on().wait_until(lambda state: is_true(state, "Ready") and size(state) == (1, 2), "its instances again")


def test_a_model_that_finishes_no_request_gets_another_instance(ns):
    first_hangs = "os.path.exists('/tmp/hung') or (open('/tmp/hung', 'w'), time.sleep(600))"
    web = serve(ns, manifest({"m": model(code(2, on_request=first_hangs))}, **scaling(maxInstances={"m": 2})))
    with web.traffic(extra_clients=2):  # it waits for answers
        web.wait_until(lambda state: size(state) == (1, 2), "another instance")


def test_a_horizontal_pod_autoscaler_sees_and_sets_the_pods(ns):
    serve(ns, manifest({"m": model(2)}, name="other"))
    web = serve(ns, manifest({"m": model(2)}))
    target = {"apiVersion": "triton-operator.dev/v1alpha1", "kind": "InferenceModel", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 3}
    ns.apply(
        {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec}
    )

    web.wait_until(lambda state: is_true(state, "Ready") and size(state)[0] == 2, "the autoscaler's minimum")

    scale = ns.get("im", "web", "--subresource=scale")
    selected = ns.get("pods", "-l", scale["status"]["selector"])["items"]
    assert (scale["spec"]["replicas"], scale["status"]["replicas"]) == (2, 2)
    assert {pod["metadata"]["uid"] for pod in selected} == web.restart_counts().keys()

    def conditions():
        status = ns.get("hpa", "web")["status"]
        return status.get("currentReplicas") == 2 and {each["type"]: each["reason"] for each in status["conditions"]}

    # It has come as far as asking for the selected pods' metrics, for which this cluster has no server.
    assert eventually(conditions, "its next look", every=1)["ScalingActive"] in (
        "FailedGetResourceMetric",
        "ValidMetricFound",
    )
