"""Repositories that plain Triton serves, after `tritonctl import`."""

import base64
import io
import tarfile
from contextlib import closing

import yaml

from tests.cli.repositories import ANSWERS, scattered, write_with_links
from tests.cluster.harness import TRITONCTL
from tests.cluster.models import CONFIG_PBTXT, IMAGE, calls, check, code, manifest, model
from tests.cluster.pvc import Pvc

UNPACK = (
    "import base64,io,sys,tarfile; tarfile.open(fileobj=io.BytesIO(base64.b64decode(input()))).extractall('/claim')"
)


def upload(folder, pvc):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(folder, "all")
    pvc.python(UNPACK, base64.b64encode(archive.getvalue()).decode())


def test_models_that_reach_outside_their_folders_answer_as_on_plain_triton(ns, tmp_path):
    every = {"every/config.pbtxt": CONFIG_PBTXT + "version_policy { all {} }"}
    every |= {"every/1/model.py": code(9), "every/-1/model.py": code(0)}
    root = write_with_links(tmp_path / "models", scattered(tmp_path / "models") | every)
    with closing(Pvc(ns)) as pvc:
        upload(root, pvc)
        flags = ("--image", IMAGE, "--uri", "pvc://models/all", "--together")
        imported = yaml.safe_load(ns.cluster.run(TRITONCTL, "import", str(root), *flags).stdout)
        web = ns.serve(imported)
        wanted = ANSWERS | {"every": 9}
        assert {name: web.answers(name)[0] for name in wanted} == wanted

        # A trial loads the model under another name, where it must find the same files.
        for name in ("older", "linked"):
            imported["spec"]["models"][name] |= {"checks": [check(ANSWERS[name])]}
            imported["spec"]["models"][name]["config"]["max_batch_size"] = 4
        restarts = web.restart_counts()
        web.apply(imported).wait_ready()
        assert web.restart_counts() == restarts


def test_a_model_that_loads_and_unloads_its_callee_changes_without_a_failed_request(ns):
    def models(factor):
        text = calls("x", factor).replace("self.calls = 0", 'self.calls = 0; pb.load_model("x")')
        text += '\n    def finalize(self):\n        pb.unload_model("x")\n'
        return manifest({"m": model(text, checks=[check(3 * factor)]), "x": model(3)})

    web = ns.serve(models(2))
    with web.traffic(interval=0.01) as traffic:
        web.apply(models(5)).wait_ready()
        assert traffic.answers() == {15}
    assert traffic.failures == []
    events = web.events()
    assert any(reason == "ConfigWarning" and "unload_model" in message for reason, message in events)
    assert any(reason == "RolloutStarted" and "m unloads other models" in message for reason, message in events)
