"""tritonctl wait and rollout against the real operator."""

import json
import subprocess

from tests.cluster.harness import TRITONCTL, is_true
from tests.cluster.models import CONFIG_PBTXT, code, manifest, model

FLAG = "/tmp/tried"
FAILS_ONCE = f'os.path.exists("{FLAG}") or open("{FLAG}", "w").close() or 1 / 0'


def history(ns):
    return json.loads(ns.tritonctl("rollout", "history", "web", "-o", "json").stdout)


def test_wait_retry_promote_and_undo(ns):
    assert "there is no InferenceModel web" in ns.tritonctl_error("wait", "web")
    web = ns.model(manifest({"m": model(2)}))
    assert ns.tritonctl("wait", "im/web").stdout.splitlines()[-1].startswith("Ready: 1 of 1 pods serve")
    restarts = web.restart_counts()
    assert "nothing to promote" in ns.tritonctl_error("rollout", "promote", "web")
    assert "nothing to retry" in ns.tritonctl_error("rollout", "retry", "web")

    # A failure, which a retry fixes.
    web.apply(manifest({"m": model(code(3, on_load=FAILS_ONCE))}))
    assert "ZeroDivisionError" in ns.tritonctl_error("wait", "web")
    assert "ZeroDivisionError" in history(ns)[-1]["cause"]
    ns.tritonctl("rollout", "retry", "web")
    ns.tritonctl("wait", "web")
    assert web.answers() == [3]

    # Two pauses take two promotions.
    steps = [{"pods": 1, "pause": True}] * 2
    live = {"logging": {"log_verbose_level": 0}}
    web.apply(manifest({"m": model(4), "extra": model(1)}, server=live, rollout={"steps": steps}))
    command = [TRITONCTL, "wait", "web", "-n", ns.name, "--timeout=180s"]
    with subprocess.Popen(command, env=ns.cluster.env, stdout=subprocess.PIPE, text=True) as waiting:
        for step in (1, 2):
            paused = next(line for line in waiting.stdout if line.startswith("Paused:"))
            assert f"step {step} of 2" in paused
            assert "tritonctl rollout promote web" in paused
            assert f"past step {step}" in ns.tritonctl("rollout", "promote", "web").stdout
        assert waiting.stdout.readlines()[-1].startswith("Ready:")
    assert waiting.returncode == 0
    web.patch(rollout={"steps": None, "loadTimeout": "5m"}).wait_ready()

    # Undoing drops the added model, and keeps what belongs to no revision.
    before = ns.get("im", "web")["spec"]
    assert "-    extra:" in ns.tritonctl("rollout", "undo", "web", "--dry-run").stdout
    assert ns.get("im", "web")["spec"] == before
    assert "going back to revision 2" in ns.tritonctl("rollout", "undo", "web").stdout
    after = json.loads(ns.tritonctl("wait", "web", "-o", "json").stdout)
    assert (web.answers(), list(after["status"]["models"])) == ([3], ["m"])
    assert after["spec"] | {"models": before["models"]} == before

    header, *rows = ns.tritonctl("rollout", "history", "web").stdout.splitlines()
    assert header.split() == ["REVISION", "ID", "CREATED", "OUTCOME", "MODELS", "NOTE"]
    assert [row.split()[1] for row in rows if "last good" in row] == [after["status"]["currentRevision"]]
    assert "has no revision 9" in ns.tritonctl_error("rollout", "undo", "web", "--to-revision=9")

    first = history(ns)[0]
    ns.tritonctl("rollout", "undo", "web", "--to-revision=1")
    assert web.from_now_on().wait_ready()["currentRevision"] == first["id"]
    assert web.answers() == [2]
    assert web.restart_counts() == restarts


def test_refresh_on_request_and_at_an_interval(ns, pvc):
    pvc.write({"m/config.pbtxt": CONFIG_PBTXT, "m/1/model.py": code(2)})
    web = ns.serve(manifest({"m": {"source": {"uri": "pvc://models/m"}}}))
    restarts = web.restart_counts()

    def wait_until_it_serves(version):
        served = {"m": {"versions": [version], "instances": 1}}
        web.from_now_on().wait_until(lambda s: is_true(s, "Ready") and s["status"]["models"] == served, version)

    with web.traffic() as traffic:
        assert "nothing has changed" in ns.tritonctl("rollout", "refresh", "web").stdout
        pvc.write({"m/2/model.py": code(3)})
        assert "have changed" in ns.tritonctl("rollout", "refresh", "web").stdout
        ns.tritonctl("wait", "web")
        assert web.answers() == [3]

        web.patch(rollout={"refreshInterval": "2s"}).wait_ready()
        pvc.write({"m/3/model.py": code(4, on_load="1 / 0")})
        web.wait_for_reason("LoadFailed")
        pvc.write({"m/4/model.py": code(5)})
        wait_until_it_serves(4)
        assert web.pods()[0]["metadata"]["labels"]["triton-operator.dev/revision"] == history(ns)[-1]["id"]

        assert "pinned to version 2" in ns.tritonctl("rollout", "undo", "web").stderr
        wait_until_it_serves(2)
    assert (traffic.failures, {reply.answer for reply in traffic.replies}) == ([], {2, 3, 5})
    assert web.restart_counts() == restarts

    pvc.python("import shutil; shutil.rmtree('/claim/m')")
    assert "cannot be refreshed" in ns.tritonctl_error("rollout", "refresh", "web")
    assert web.answers() == [3]
