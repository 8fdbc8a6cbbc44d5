"""Direct orders in a real pod, beside a real kubelet. tests/agent/test_orders.py has every refusal and stale volume."""

import base64
import json

from tests.cluster.models import KILL_AGENT, manifest, model
from triton_operator.api import names
from triton_operator.protocol.manifest import AGENT_KEY

ORDER_FILE = f"{names.DATA}/order.json"
OWN_FILES = f"/{names.MODELS} /{names.STORE} {names.START} /proc/self/environ"


def test_the_agent_keeps_the_saved_order_and_its_key_out_of_tritons_sight(ns):
    web = ns.serve(manifest({"m": model(2, 3, version=1)}))
    web.patch(models={"m": {"version": 2}}).wait_ready()
    (pod,) = web.pods()
    order = json.loads(web.shell(pod, f"cat {ORDER_FILE}", names.AGENT))
    assert order["assignment"]["number"] == json.loads(pod["metadata"]["annotations"][names.ASSIGNMENT])["number"]
    assert order["configMap"] == ns.get("configmap", "web-config")["data"]

    key = base64.b64decode(ns.get("secret", "web-control")["data"][AGENT_KEY]).decode()
    assert web.shell(pod, f"cat {names.MANIFEST}/{AGENT_KEY}", names.AGENT) == key
    assert web.shell(pod, f"grep -rls {key} {OWN_FILES}; ls -d {ORDER_FILE} {names.MANIFEST} 2>/dev/null; true") == ""

    web.shell(pod, KILL_AGENT, names.AGENT)
    web.patch(models={"m": {"version": 1}}).wait_ready()
    assert web.answers() == [2]
