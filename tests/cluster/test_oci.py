"""Models in a real registry. The sandbox has no route out, so pods reach it through a relay."""

from tests.cli.commands import run, write
from tests.cluster.harness import is_true
from tests.cluster.models import CONFIG_PBTXT, code, manifest, random_bytes
from tests.cluster.test_stores import visible_text
from tests.stores.fakes import FakeWire
from tests.stores.packing import sha256, tar
from tests.stores.registry import AUTH, PASSWORD, Registry, blobs_asked

WEIGHTS = random_bytes(2**22)


def serves(state, version):
    return is_true(state, "Ready") and state["status"]["models"]["m"]["versions"] == [version]


def test_a_new_version_a_moved_tag_and_the_way_back(ns, listener, tmp_path):
    with Registry.with_password(tmp_path) as registry, FakeWire(registry.port, listener) as wire:
        host, name = wire.url.removeprefix("http://"), f"{registry.host}/ranker"

        def push(tag, version, answer):
            files = {"config.pbtxt": CONFIG_PBTXT, f"{version}/model.py": code(answer), f"{version}/weights": WEIGHTS}
            flags = ("--plain-http", "--registry-config", tmp_path / "config.json")
            return run("push", write(tmp_path / tag, files), f"oci://{name}:{tag}", *flags).stdout.partition("@")[2]

        def tagged(tag):
            return {"m": {"source": {"uri": f"oci://{host}/ranker:{tag}", "secretRef": {"name": "pull"}}}}

        secret = {"type": "kubernetes.io/dockerconfigjson", "stringData": registry.secret(host)}
        ns.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pull"}, **secret})
        push("1", 1, 2)
        second = push("2", 2, 3).strip()
        web = ns.serve(manifest(tagged("1"), replicas=2))
        restarts = web.restart_counts()
        assert (weights := f"sha256:{sha256(WEIGHTS)}") in blobs_asked(wire)
        wire.asked.clear()

        with web.traffic() as traffic:
            web.patch(models=tagged("2")).wait_ready()
            assert (web.answers(), weights in blobs_asked(wire)) == ([3, 3], False)

            # The tag moves to a modelcar. Nothing changes until a refresh.
            image = tar({"models/config.pbtxt": CONFIG_PBTXT.encode(), "models/3/model.py": code(4).encode()})
            registry.crane("append", f"--new_tag={name}:2", f"-f={write(tmp_path, {'layer': image}) / 'layer'}")
            ns.tritonctl("rollout", "refresh", web.name)
            web.wait_until(lambda state: serves(state, 3), "the image")
            assert web.answers() == [4, 4]

            ns.tritonctl("rollout", "undo", web.name)
            web.from_now_on().wait_until(lambda state: serves(state, 2), "the way back")
            assert web.answers() == [3, 3]
        assert ns.get("inferencemodel", web.name)["spec"]["models"]["m"]["source"]["uri"].endswith(f"@{second}")
        assert (traffic.failures, web.restart_counts()) == ([], restarts)
        assert [each for each in (AUTH, PASSWORD) if each in visible_text(ns, web)] == []
