"""The oldest Triton that is supported, and one that is too old."""

import triton_sandbox
from tests.cluster.models import check, code, config, instances, manifest, model

SERVER_VERSION = """
import json, sys, urllib.request
print(json.dumps(json.load(urllib.request.urlopen(f"http://{sys.argv[1]}:8000/v2", timeout=20))["version"]))
"""


def test_the_main_path_works_on_the_oldest_supported_triton(ns, sandbox):
    server = {"image": triton_sandbox.add_old_triton(sandbox, "2.49")}
    versions = model(2, 3, "import nonesuch", code(5), version=1, config=config(**instances(1)))
    web = ns.serve(manifest({"m": versions}, replicas=2, server=server))
    restarts = web.restart_counts()
    with web.traffic() as traffic:
        assert (ns.python(SERVER_VERSION, web.host), traffic.answers()) == ("2.49.0", {2})

        web.patch(models={"m": {"version": 2, "checks": [check(3)]}}).wait_ready()
        assert web.answers() == [3, 3]

        for version, reason in ((3, "LoadFailed"), (4, "CheckFailed")):
            assert web.patch(models={"m": {"version": version}}).wait_stalled()["reason"] == reason
            assert web.answers() == [3, 3]

        before = web.processes()
        web.patch(models={"m": {"version": 2, "config": instances(2)}}).wait_ready()
        doubled = web.processes()
        assert (len(doubled), before < doubled) == (4, True)
    print(f"{len(traffic.replies)} requests")
    assert (traffic.failures, web.restart_counts()) == ([], restarts)


def test_an_older_triton_stalls_and_names_the_release_to_use(ns, sandbox):
    server = {"image": triton_sandbox.add_old_triton(sandbox, "2.42")}
    stalled = ns.model(manifest({"m": model(2)}, server=server)).wait_stalled()
    assert (stalled["reason"], "24.08" in stalled["message"]) == ("TritonTooOld", True), stalled
