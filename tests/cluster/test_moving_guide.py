"""Follows docs/guides/moving-from-a-deployment.md under traffic, command by command."""

import re
from contextlib import ExitStack

from tests.cluster import hand_written
from tests.cluster.harness import ROOT, eventually
from tests.cluster.models import CONFIG_PBTXT, calls, code, ensemble
from triton_operator import modelconfig
from triton_sandbox.traffic import Traffic

PAGE = (ROOT / "docs/guides/moving-from-a-deployment.md").read_text()
PIPELINE = modelconfig.overlay(modelconfig.ModelConfig(), ensemble("double", "router")["config"])
REPOSITORY = {
    "pipeline/config.pbtxt": modelconfig.to_text(PIPELINE),
    "pipeline/1/.keep": "",
    "double/1/model.py": code(2),
    "router/1/model.py": calls("triple", 5),
    "triple/1/model.py": code(3),
    **{f"{name}/config.pbtxt": CONFIG_PBTXT for name in ("double", "router", "triple")},
}


def test_the_move_and_the_way_back_fail_no_request(ns, pvc, shell):
    pvc.write({f"repository/{path}": text for path, text in REPOSITORY.items()})
    hand_written.start(ns, hand_written.triton(ports={"http": 8000, "grpc": 8001, "metrics": 8002}, replicas=2))
    original = ns.apply(hand_written.service({8000: "http", 8001: "grpc", 8002: "metrics"}, type="LoadBalancer"))
    blocks = re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    importing, starting, handing_over, counting, stopping, going_back, deleting, by_hand = blocks
    every_client = []

    def start_clients(stack):
        started = [Traffic(ns.client, f"triton.{ns.name}.svc", model) for model in ("pipeline", "router")]
        every_client.extend(map(stack.enter_context, started))

    def wait_until_served_by(prefix, protocols=("http", "grpc")):
        def servers():
            return {each.who for each in every_client[-1].next_replies(5) if each.protocol in protocols}

        eventually(lambda: all(re.fullmatch(rf"{prefix}-\w+-\w+/\d+", who) for who in servers()), prefix)

    def wait_until_gone(selector):
        eventually(lambda: not ns.get("pods", "-l", selector)["items"], f"the end of {selector}")

    with ExitStack() as restarted, ExitStack() as first:
        start_clients(first)
        shell(importing)
        assert re.search(r"OUT.*\b30\b", shell(starting))
        wait_until_served_by("triton")

        shell(handing_over)
        wait_until_served_by("triton-models", ["http"])
        assert [each["metadata"]["name"] for each in ns.get("services")["items"]] == ["triton"]
        assert shell(counting) != shell(counting), "the open gRPC connections are still on the old pods"

        start_clients(restarted)
        first.close()
        eventually(lambda: shell(counting) == shell(counting), "the old pods to be idle")
        shell(stopping)
        wait_until_gone("app=triton")
        wait_until_served_by("triton-models")

        shell(going_back)
        shell(deleting)
        wait_until_gone("triton-operator.dev/name")
        shell(by_hand)
        wait_until_served_by("triton")

    assert [client.failures for client in every_client] == [[]] * 4
    assert [{reply.answer for reply in client.replies} for client in every_client] == [{30}, {15}] * 2
    service = ns.get("service", "triton")
    assert (service["metadata"]["uid"], service["spec"]) == (original["metadata"]["uid"], original["spec"])
