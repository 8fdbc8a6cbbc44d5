"""Scale to zero through real Services, with Triton's own clients."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.cluster.harness import EXAMPLES, condition, eventually
from tests.cluster.models import CONTROL_CALLS, IMAGE, code, manifest, model
from tests.cluster.sleeping import Client, sleep_of
from tests.gitops.argocd import health
from triton_operator.api import names

ACTIVATORS = f"--selector={names.ACTIVATOR}"

READ = """
import json, sys, urllib.request, tritonclient.grpc as grpc, tritonclient.http as http
over_http = http.InferenceServerClient(f"{sys.argv[1]}:8000")
over_grpc = grpc.InferenceServerClient(f"{sys.argv[1]}:8001")
ready = [call for each in (over_http, over_grpc) for call in (each.is_server_ready(), each.is_model_ready("m"))]
scraped = urllib.request.urlopen(f"http://{sys.argv[1]}:8002/metrics").status
print(json.dumps([ready, scraped, over_http.get_model_config("m"), over_grpc.get_model_metadata("m", as_json=True)]))
"""


def sleepy(*versions, idle_after="3s", exit_timeout=5, **spec):
    policy = {"scaleToZero": {"idleAfter": idle_after}}
    server = {"args": [f"--exit-timeout-secs={exit_timeout}"]}
    return manifest(
        {"m": model(*versions, version=1)}, server=server, autoscaling=policy, rollout={"drain": "4s"}, **spec
    )


def wait_asleep(web, wakes):
    def is_asleep(state):
        return sleep_of(state).get("freedAt") and sleep_of(state)["wakes"] >= wakes

    return web.wait_until(is_asleep, f"sleep after {wakes} wakes")


def slices(web):
    return web.ns.get("endpointslices", ACTIVATORS)["items"]


def test_it_sleeps_answers_wakes_and_takes_changes(ns):
    """Triton would wait for the clients' idle HTTP connections for longer than this test does."""
    web = ns.serve(sleepy(2, code(3, on_load="1 / 0"), 4, exit_timeout=900))
    asleep = wait_asleep(web, 0)
    assert (condition(asleep, "Ready")["reason"], asleep["spec"]["replicas"], web.pods()) == ("Asleep", 1, [])
    ready, scraped, config, metadata = ns.python(READ, web.host)
    assert (ready, scraped, config["max_batch_size"], metadata["versions"]) == ([True] * 4, 200, 8, ["1"])
    assert all("restricted" in answer for answer in ns.python(CONTROL_CALLS, web.host).values())
    assert "Ready" in ns.tritonctl("wait", "web").stdout
    assert "web is asleep" in ns.tritonctl_error("infer", "web", "m")
    assert web.status()["sleep"] == sleep_of(asleep)

    with Client(web) as client:
        assert (client("grpc"), client("open")) == (2, None)
        web.wait_until(lambda state: sleep_of(state).get("wakes") == 1, "the wake")
        (pod,) = web.pods()
        web.patch(models={"m": {"version": 2}}).wait_stalled()
        assert (client("http"), client("urllib3")) == (2, 2)
        assert [each["metadata"]["uid"] for each in web.pods()] == [pod["metadata"]["uid"]]
        client("close")
        web.patch(models={"m": {"version": 1}})
        wait_asleep(web, 1)

        web.patch(models={"m": {"version": 3}}).wait_ready()
        wait_asleep(web, 2)
        assert ns.python(READ, web.host)[3]["versions"] == ["3"]
        assert (client("urllib3"), client("http"), client("grpc")) == (4, 4, 4)
    web.patch(autoscaling=None).wait_until(lambda state: not sleep_of(state), "the activator to leave")
    assert (slices(web), web.answers()) == ([], [4])
    assert {"FellAsleep", "Waking", "Woke"} <= {reason for reason, _ in web.events()}


def test_no_request_fails_in_a_race_with_falling_asleep(ns):
    web = ns.serve(sleepy(2, idle_after="1s"))
    moments = [lambda sleep: sleep.get("divertedAt"), lambda sleep: sleep.get("phase") == "Asleep"]
    with Client(web) as client:
        for moment in moments:
            for protocol in ("http", "grpc"):
                web.from_now_on().wait_until(lambda state, moment=moment: moment(sleep_of(state)), "the moment")
                assert client(protocol) == 2
        assert (client("http"), client("grpc")) == (2, 2)
    assert "Scale to zero: " in ns.tritonctl("status", "web").stdout
    verdicts = [health(state)["status"] for state in web.ns.history]
    assert set(verdicts[verdicts.index("Healthy") :]) == {"Healthy"}


def test_two_resources_take_turns_on_one_gpu(gpus, ns):
    """The example asks for one GPU. Here each pod asks for all that there are, so that only one can run."""
    handles = []
    for body in yaml.safe_load_all((EXAMPLES / "scaling/taking-turns.yaml").read_text()):
        body["spec"]["server"] |= {"image": IMAGE, "resources": {"limits": {"nvidia.com/gpu": gpus}}}
        body["spec"]["autoscaling"]["scaleToZero"]["idleAfter"] = "1s"
        handles.append(ns.model(body))
    for each in handles:
        wait_asleep(each, 0)
    with (
        Client(handles[0], "doubler") as first,
        Client(handles[1], "tripler") as second,
        ThreadPoolExecutor() as threads,
    ):
        assert list(threads.map(lambda client: client("grpc"), (first, second))) == [2, 3]
    assert all(each.status()["sleep"]["gpuSeconds"] > 0 for each in handles)


@pytest.mark.alone
def test_the_loss_of_an_activator_an_upgrade_and_a_failover_during_a_wake(ns, operator, faults):
    def endpoints():
        return {each["addresses"][0] for body in slices(web) for each in body["endpoints"]}

    def replaced(old):
        return eventually(lambda: len(found := endpoints()) == 2 and not found & old and found, "other activators")

    with operator.running(2):
        web = ns.serve(sleepy(code(2, on_load="time.sleep(5)")))
        wait_asleep(web, 0)
        replaced(set())
        lost = operator.cluster.get("-n", operator.namespace, "pods", ACTIVATORS)["items"][0]
        assert "serviceaccount" not in json.dumps(lost["spec"].get("volumes"))
        operator.kubectl("delete", "pod", lost["metadata"]["name"], "--grace-period=1")
        before = replaced({lost["status"]["podIP"]})
        operator.kubectl("rollout", "restart", "deployments")
        replaced(before)
        operator.wait_rolled_out()
        assert (ns.python(READ, web.host)[0], web.status()["sleep"]["wakes"], web.pods()) == ([True] * 4, 0, [])

        with Client(web) as client, ThreadPoolExecutor() as threads:
            held = threads.submit(client, "http")
            web.wait_until(lambda state: sleep_of(state).get("phase") == "Waking", "the wake to begin")
            operator.kill_leader(faults)
            assert held.result() == 2
        wait_asleep(web, 1)
