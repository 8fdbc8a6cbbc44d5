"""Taking over a user's Service, and giving it back."""

import json

from tests.cluster import hand_written
from tests.cluster.harness import eventually
from tests.cluster.models import CONFIG_PBTXT, code, manifest, model
from triton_sandbox.traffic import Traffic

OLD, NEW = 2, 3  # the answers of the user's pod, and of the operator's


def content(service):
    return service["spec"], *map(service["metadata"].get, ("uid", "labels", "annotations"))


def test_a_service_with_its_own_ports_moves_over_and_back_and_outlives_the_resource(ns, pvc):
    pvc.write({"repository/m/config.pbtxt": CONFIG_PBTXT, "repository/m/1/model.py": code(OLD)})
    flags = "--http-port=9000", "--grpc-port", "9001"
    hand_written.start(ns, hand_written.triton(*flags, ports={"rest": 9000, "rpc": 9001}))
    written = hand_written.service({8000: "rest", 8001: 9001}, type="NodePort", publishNotReadyAddresses=True)
    ns.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(written))
    original = ns.get("service", "triton")

    def wait_for_http_answers(answer):
        eventually(lambda: {r.answer for r in traffic.next_replies(5) if r.protocol == "http"} == {answer}, answer)

    def is_as_it_was():
        return content(ns.get("service", "triton")) == content(original)

    with Traffic(ns.client, f"triton.{ns.name}.svc", "m") as traffic:
        slow = model(code(NEW, on_load="time.sleep(2)"))
        web = ns.model(manifest({"m": slow}, service={"name": "triton"}))
        assert (web.wait_stalled()["reason"], is_as_it_was()) == ("NameTaken", True)

        limited = {"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.0/8"], "labels": {"team": "vision"}}
        web.patch(service={"adopt": True, **limited})
        assert web.wait_ready()["endpoints"].keys() == {"http", "grpc"}
        wait_for_http_answers(NEW)
        adopted = ns.get("service", "triton")["spec"]
        assert (adopted["clusterIP"], adopted["type"]) == (original["spec"]["clusterIP"], "LoadBalancer")
        assert [port["nodePort"] for port in adopted["ports"]] == [
            port["nodePort"] for port in original["spec"]["ports"]
        ]
        with Traffic(ns.client, f"triton.{ns.name}.svc", "m") as connected_since:
            assert connected_since.answers() == {NEW}

        web.patch(service=None).wait_ready()
        assert is_as_it_was()
        wait_for_http_answers(OLD)

        web.patch(service={"name": "triton", "adopt": True}).wait_ready()
        wait_for_http_answers(NEW)
        ns.kubectl("delete", "im", "web")
        eventually(lambda: not web.pods() and is_as_it_was(), "the Service to be given back")
        eventually(lambda: not ns.get("pods", "-l", "triton-operator.dev/name")["items"], "the pods to end")
        wait_for_http_answers(OLD)
    assert traffic.failures == []

    written["spec"]["selector"] = {"app": "next"}  # This would meet a conflict if the operator still managed the field.
    ns.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(written))
