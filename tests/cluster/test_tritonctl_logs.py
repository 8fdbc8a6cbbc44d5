"""tritonctl logs, on what the real kubelet, Triton and agent write."""

import json
import signal
import subprocess
import threading
from contextlib import contextmanager

from tests.cluster.harness import INTERRUPTIBLE, eventually
from tests.cluster.models import check, code, manifest, model
from tests.cluster.users import completions, viewer

QUICK = {"drain": "0s"}
NOISY = r'print("plain \x1b[2J", flush=True); import traceback; exec("try: 1/0\nexcept: traceback.print_exc()")'


def entries(ns, *options):
    done = ns.tritonctl("logs", "web", "-o", "json", *options)
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def text_of(found):
    return "\n".join(each["text"] for each in found)


@contextmanager
def following(ns, *options):
    """Yields the growing list of entries."""
    command, found = [*INTERRUPTIBLE, "logs", "web", "-f", "-n", ns.name, "-o", "json", *options], []
    with subprocess.Popen(command, env=ns.cluster.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        reader = threading.Thread(target=lambda: [found.append(json.loads(line)) for line in process.stdout])
        reader.start()
        try:
            yield found
        finally:
            process.send_signal(signal.SIGINT)
            reader.join()
        assert b"Traceback" not in process.stderr.read()


def test_by_model_and_after_a_failed_load_in_place(ns, tmp_path):
    good = {"m": model(code(2, on_load=NOISY)), "m_2": model(3)}
    web = ns.serve(manifest(good, replicas=2, rollout=QUICK))
    pods = sorted(pod["metadata"]["name"] for pod in web.pods())
    assert "no record of a failed rollout" in ns.tritonctl_error("logs", "web", "--failed")
    assert "It has: m, m_2." in ns.tritonctl_error("logs", "web", "--model", "x")

    found, _ = entries(ns)
    assert {(each["pod"], each["container"]) for each in found} == {(p, c) for p in pods for c in ("triton", "agent")}
    assert [each["time"] for each in found] == sorted(each["time"] for each in found)
    assert entries(ns, "--tail=3", "--since=1h")[0] == found[-3:]
    assert entries(ns, "--since=1ms")[0] == []
    of_agent = [each for each in found if (each["pod"], each["container"]) == (pods[0], "agent")]
    assert entries(ns, "--pod", pods[0], "-c", "agent")[0] == of_agent

    text = ns.tritonctl("logs", "web", "--kubeconfig", viewer(ns, tmp_path)).stdout
    assert all(line.startswith("[web-") for line in text.splitlines())
    assert ("plain \\x1b[2J" in text, "\x1b" in text) == (True, False)
    of_m, of_other = (text_of(entries(ns, "--model", name)[0]) for name in good)
    assert ("Initialize: m_0" in of_m, "m_2_0" in of_m, "loaded 'm_2'" in of_m) == (True, False, False)
    assert ("Initialize: m_2_0" in of_other, " m_0" in of_other) == (True, False)
    assert completions(ns, "logs", "im/web", "--model", "m_") == ["m_2"]
    assert completions(ns, "logs", "web", "--pod", "") == pods
    assert completions(ns, "logs", "w") == ["web"]

    # The trial loads it under a hidden name.
    bad = model(code(2, on_load="raise ValueError('no weights')"), checks=[check(2)])
    assert web.apply(manifest(good | {"m": bad}, replicas=2, rollout=QUICK)).wait_stalled()["reason"] == "LoadFailed"
    web.apply(manifest(good, replicas=2, rollout=QUICK)).wait_ready()
    found, said = entries(ns, "--failed", "--model", "m")
    (pod,) = {each["pod"] for each in found}
    assert f"failed with LoadFailed: m failed to load on pod {pod}" in said
    assert any("ValueError: no weights" in each["text"] and "initialize" in each["text"] for each in found)
    assert "successfully loaded 'm'" not in text_of(found)
    assert not any(each["kept"] for each in found)


def test_following_a_crash_and_a_failure_on_new_pods(ns):
    web = ns.serve(manifest({"m": model(2)}, rollout=QUICK))
    (old,) = (pod["metadata"]["name"] for pod in web.pods())
    with following(ns, "-c", "triton") as followed:
        eventually(lambda: "Started HTTPService" in text_of(followed), "the log so far")
        crashes = code(2, on_load="print('last words', flush=True); time.sleep(0.5); os.kill(os.getppid(), 9)")
        assert web.apply(manifest({"m": model(crashes)}, rollout=QUICK)).wait_stalled()["reason"] == "Crashed"
        eventually(lambda: text_of(followed).count("Started HTTPService") == 2, "the log of the restarted Triton")
        found, _ = entries(ns, "--failed")
        assert [(each["pod"], each["previous"]) for each in found if "last words" in each["text"]] == [(old, True)]

        bad = manifest(
            {"m": model(code(2, on_load="import no_such_package"))}, server={"shmSize": "2Gi"}, rollout=QUICK
        )
        assert web.apply(bad).wait_stalled()["reason"] == "LoadFailed"
        eventually(lambda: any(each["pod"] != old for each in followed), "the log of the new pod")
    assert text_of(followed).count("last words") == 1
    assert len({(each["time"], each["text"]) for each in followed}) == len(followed)

    web.apply(manifest({"m": model(2)}, rollout=QUICK)).wait_ready()
    eventually(lambda: len(ns.get("pods")["items"]) == 1, "the new pod to go")
    found, said = entries(ns, "--failed")
    (gone,) = {each["pod"] for each in found}
    assert f"Pod {gone} is gone. What follows is the end of its logs, which the operator kept." in said
    assert {(each["container"], each["kept"]) for each in found} == {("triton", True), ("agent", True)}
    assert "No module named 'no_such_package'" in text_of(entries(ns, "--failed", "-m", "m")[0])

    assert web.apply(manifest({"m": model(2)}, server={"args": ["--nonsense"]}, rollout=QUICK)).wait_stalled()
    eventually(lambda: len(ns.get("pods")["items"]) == 1, "the pod that cannot start to go")
    assert "unrecognized option '--nonsense'" in text_of(entries(ns, "--failed")[0])
