"""tritonctl wait and rollout against the real operator."""

import json
import subprocess

from tests.cluster.harness import TRITONCTL
from tests.cluster.models import code, manifest, model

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
