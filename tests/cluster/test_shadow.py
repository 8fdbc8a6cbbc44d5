"""Shadow trials through real Services, under traffic from Triton's own clients."""

import json
import signal

import pytest

from tests.cluster.harness import condition, eventually
from tests.cluster.models import calls, code, ensemble, manifest, model
from tests.cluster.shadowing import BAD_VERSIONS, endpoints, proxy_pods, shadow_of, until_compared
from tests.cluster.sleeping import Client
from triton_operator.api import names


def shadowed(models, replicas=1, **policy):
    return manifest(models, replicas, rollout={"drain": "3s", "shadow": {"requests": 40} | policy})


def test_bad_versions_reach_no_client_and_a_good_one_passes(ns):
    web = ns.serve(shadowed({"m": model(2, *(each.code for each in BAD_VERSIONS.values()), 3, version=1)}))
    restarts = web.restart_counts()
    with web.traffic(interval=0.03) as traffic:
        for version, bad in enumerate(BAD_VERSIONS.values(), 2):
            web.patch(models={"m": {"version": version}}, rollout={"shadow": {"compare": bad.compare}})
            stalled = web.wait_stalled()
            assert (stalled["reason"], bad.evidence in stalled["message"]) == ("ShadowFailed", True), stalled
        assert bad.evidence in ns.tritonctl("status", "web").stdout
        assert any(reason == "ShadowFailed" and bad.evidence in text for reason, text in web.events())
        assert {reply.answer for reply in traffic.replies} == {2}

        status = web.patch(models={"m": {"version": version + 1}}, rollout={"shadow": {"compare": None}}).wait_ready()
        assert (status["rollout"]["shadow"]["outcome"], traffic.answers()) == ("Passed", {3})
        eventually(lambda: not ns.get("jobs")["items"], "the proxy to end")
        assert traffic.answers() == {3}
    assert (traffic.failures, web.restart_counts()) == ([], restarts)
    assert "private" not in json.dumps([ns.history, ns.get("events,controllerrevisions")["items"]])
    assert web.patch(models={"m": {"version": 1}}).wait_ready()["rollout"]["shadow"]["outcome"] == "Skipped"


@pytest.mark.parametrize("caller", [ensemble("m"), model(calls("m", 1))], ids=["ensemble", "bls"])
def test_a_member_is_shadowed_through_its_caller(ns, caller):
    web = ns.serve(shadowed({"m": model(2, BAD_VERSIONS["NaN"].code, 3, version=1), "caller": caller}))
    with web.traffic("caller", interval=0.03) as traffic:
        stalled = web.patch(models={"m": {"version": 2}}).wait_stalled()
        assert stalled["message"].startswith("caller: "), stalled
        assert "had NaN in OUT" in stalled["message"]
        counts = web.patch(models={"m": {"version": 3}}).wait_ready()["rollout"]["shadow"]["models"]
        assert (counts["caller"]["compared"] >= 40, traffic.answers()) == (True, {3})
    assert {reply.answer for reply in traffic.replies} == {2, 3}


def test_a_kept_connection_is_named_as_the_cause_and_the_pause_can_be_promoted(ns):
    web = ns.serve(shadowed({"m": model(2, 3, version=1)}, timeout="1s"))
    with Client(web) as client:
        assert client("http") == 2
        assert web.patch(models={"m": {"version": 2}}).wait_paused()["reason"] == "TooFewRequests"

        def names_the_connection():
            assert client("http") == 2
            return "do not lead through the proxy" in condition(web.states()[-1], "Paused").get("message", "")

        eventually(names_the_connection, "the cause")
        (proxy,) = proxy_pods(web)
        assert not proxy["spec"].get("volumes")
        eventually(lambda: ns.get("pdb", "web")["status"]["disruptionsAllowed"] == 1, "a drain to be allowed")
        assert "past its shadow trial" in ns.tritonctl("rollout", "promote", "web").stdout
        web.wait_until(lambda state: condition(state, "Ready")["reason"] == "Serving", "the rollout")
        assert (client("http"), web.status()["rollout"]["shadow"]["outcome"]) == (3, "Promoted")


@pytest.mark.parametrize(
    ("fault", "reasons"), [("time.sleep(9999)", ["ShadowFailed"]), ("os._exit(1)", ["LoadFailed", "ShadowFailed"])]
)
def test_a_candidate_that_hangs_or_exits_in_a_request_fails_no_client(ns, fault, reasons):
    web = ns.serve(shadowed({"m": model(2, code(2, on_request=fault), 3, version=1)}))
    with web.traffic() as traffic:
        assert web.patch(models={"m": {"version": 2}}).wait_stalled()["reason"] in reasons
        web.patch(models={"m": {"version": 3}}).wait_ready()
        assert traffic.answers() == {3}
    assert (traffic.failures, {count for each in web.restart_counts().values() for count in each}) == ([], {0})


@pytest.mark.parametrize(
    ("compare", "error"), [({"metric": "topK"}, "k goes with metric topK"), ({"threshold": 0.9}, "needs a metric")]
)
def test_apply_refuses_half_a_metric(cluster, compare, error):
    body = json.dumps(shadowed({"m": model(2)}, compare={"m": compare}))
    assert error in cluster.run("kubectl", "create", "--dry-run=server", "-f", "-", stdin=body, check=False).stderr


@pytest.mark.alone
def test_neither_a_dead_proxy_nor_a_dead_operator_leaves_a_dead_endpoint(ns, operator, faults):
    web = ns.serve(shadowed({"m": model(2, code(3), version=1)}, 2, requests=100_000))
    restarts, servers = web.restart_counts(), {pod["status"]["podIP"] for pod in web.pods()}
    with web.traffic() as traffic:
        web.patch(models={"m": {"version": 2}})
        until_compared(web, 5)
        with operator.stopped():
            eventually(lambda: endpoints(web) == servers, "the proxy to leave")
            assert traffic.answers() == {2}
        compared = until_compared(web, shadow_of(web.states()[-1])["models"]["m"]["compared"] + 5)
    assert traffic.failures == []

    (proxy,) = proxy_pods(web)
    faults.signal(proxy, "shadow", signal.SIGKILL)
    eventually(lambda: proxy["status"]["podIP"] not in endpoints(web), "the dead proxy to leave")
    with web.traffic() as traffic:
        until_compared(web, compared + 30)
        web.patch(rollout={"shadow": {"requests": 10}}).wait_ready()
        assert traffic.answers() == {3}
    assert web.restart_counts() == restarts
    assert ns.kubectl("get", "im", "web", "--subresource=scale", "-o=jsonpath={.status.selector}").endswith(
        names.SHADOW
    )
