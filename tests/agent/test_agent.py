import threading
import urllib.error
import urllib.request

import pytest

from tests.agent.pod import TEMPLATE
from tests.cluster.models import check, code, config, ensemble, instances, model, warmup
from tests.revisions.building import resource, revision
from triton_operator.agent.web import StatusServer, is_ready
from triton_operator.protocol.agent_status import AgentStatus
from triton_operator.revisions import trial
from triton_operator.revisions.layouts import layout_of


def layout(each):
    return layout_of(each).layout


def serving(pod, models, *changes):
    good = revision(models)
    candidates = [revision(change, good) for change in changes]
    pod.publish(good, *candidates)
    pod.start_triton()
    return good, *candidates


def test_triton_starts_empty_without_a_last_good_revision(pod):
    pod.publish(None, revision({"m": model(2)}))
    assert pod.start_triton() == []


def test_triton_restarts_on_the_last_good_revision_whatever_was_assigned(pod):
    good, bad = serving(pod, {"m": model(2), "all": ensemble("m")}, {"m": model(3), "new": model(4)})
    pod.lay_out(layout(bad))
    assert (pod.models / "m/1/model.py").read_text() == code(3)

    assert pod.start_triton() == ["m", "all"]
    pod.agent.tick()
    assert (pod.models / "m/1/model.py").read_text() == code(2)
    assert (pod.models / "all/1").is_dir()
    assert pod.agent.status.layout == layout(good)


def test_files_that_are_serving_are_never_touched(pod):
    labelled = model(2, 3, version=1)
    labelled["files"]["labels.txt"] = {"inline": "a\r\n"}
    changes = [labelled | {"config": config(**instances(3))}, labelled | {"version": 2, "checks": [check(3)]}]
    good, scaled, newer = serving(pod, {"m": labelled}, *({"m": change} for change in changes))
    tried = trial.on_serving_pod(resource({"m": changes[1]}).spec, newer, good, layout_of(good))
    pod.publish(good, scaled, newer, layouts=[tried.rendered])
    before = pod.inode_times("m/1"), pod.inode_times("m/labels.txt")

    for each in (layout(scaled), tried.rendered.layout, layout(newer), layout(good)):
        pod.lay_out(each)
        pod.restart_agent()
        assert (pod.inode_times("m/1"), pod.inode_times("m/labels.txt")) == before
    assert (pod.models / tried.unload[0] / "labels.txt").read_bytes() == b"a\r\n"


def test_a_layout_that_fails_halfway_is_reported_and_undone(pod):
    good, bad = serving(pod, {"m": model(2)}, {"m": model(3), "new": model(4)})
    pod.publish(good, bad, prefetch={TEMPLATE: layout(bad).id})
    pod.until(
        lambda _: all((pod.volumes.data / "model-store" / artifact).exists() for artifact in layout(bad).artifacts())
    )
    (pod.models / "new").write_text("in the way")
    pod.assign(layout(bad))
    assert {failure.reason for failure in pod.until(lambda status: status.failures).values()} == {"LayoutFailed"}
    assert (pod.models / "m/1/model.py").read_text() == code(3)

    pod.restart_agent()
    pod.lay_out(layout(good))
    assert ((pod.models / "m/1/model.py").read_text(), pod.agent.status.failures) == (code(2), {})


@pytest.mark.parametrize("damage", [b"", b"\0" * 99, b'{"boot": 1}'])
def test_a_damaged_state_file_is_rebuilt(pod, damage):
    _, newer = serving(pod, {"m": model(2)}, {"m": model(2, 3)})
    pod.lay_out(layout(newer))
    before = pod.agent.status, pod.files()
    (pod.volumes.data / "state.json").write_bytes(damage)
    pod.restart_agent()
    pod.until(lambda status: status.serial)
    assert (pod.agent.status, pod.files()) == before


def test_files_that_no_layout_needs_are_removed(pod):
    _, newer = serving(pod, {"m": model(2), "old": model(2)}, {"m": model(2, 3)})
    pod.lay_out(layout(newer))
    assert (pod.models / "m/1").exists()
    pod.publish(newer)
    pod.agent.tick()
    left = sorted(str(path.relative_to(pod.models)) for path in pod.models.rglob("*"))
    assert left == ["m", "m/2", "m/2/model.py", "m/config.pbtxt"]
    assert sorted(path.name for path in (pod.volumes.data / "model-store").iterdir()) == sorted(
        layout(newer).artifacts()
    )


@pytest.mark.parametrize("key", ["manifest.json", "config.pbtxt", "file"])
def test_an_edited_config_map_changes_nothing(pod, key):
    serving(pod, {"m": model(2)})
    status = pod.agent.status
    pod.project({name: "junk" if name.endswith(key) else text for name, text in pod.data.items()})
    assert pod.start_triton() == ["m"]
    assert pod.agent.status.layout == status.layout
    assert (pod.models / "m/1/model.py").read_text() == code(2)


class FakeHealth:
    def __init__(self, *ready):
        self.models = set(ready)

    def live(self):
        return True

    def ready(self, name, version=None):
        return name in self.models


def test_readiness_requires_only_models_that_the_pod_has_had_all_along(pod):
    good, swapped = serving(pod, {"m": model(2), "old": model(2)}, {"m": model(2), "new": model(2)})
    steps = [
        (None, ["m"], False),
        (None, ["m", "old"], True),
        (swapped, ["m", "old"], True),
        (None, ["m"], True),
        (good, ["m", "new"], True),
        (None, ["old"], False),
    ]
    for revision_, loaded, ready in steps:
        if revision_:
            pod.lay_out(layout(revision_))
        pod.restart_agent()
        assert is_ready(pod.agent.state_file, FakeHealth(*loaded)) == ready, loaded
    pod.start_triton()
    assert not is_ready(pod.agent.state_file, FakeHealth("m"))


def test_warmup_files_are_served_only_during_a_trial(pod):
    models = {"m": model(2)}
    models["m"]["files"] |= {path: {"inline": "sample" * 3} for path in ("warmup/data", "warmup/unused", "x?.bin")}
    samples = [warmup(input_data_file=name)["model_warmup"][0] for name in ("data", "../x?.bin")]
    (good,) = serving(pod, models)
    candidate = revision({"m": models["m"] | {"config": config(model_warmup=samples)}}, good)
    tried = trial.on_serving_pod(resource(models).spec, candidate, good, layout_of(good))
    pod.publish(good, candidate, layouts=[tried.rendered])
    pod.lay_out(tried.rendered.layout)

    with StatusServer(0, pod.agent, FakeHealth()) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()

        def get(path, data=None):
            try:
                with urllib.request.urlopen(f"http://127.0.0.1:{web.socket.getsockname()[1]}{path}", data) as reply:
                    return reply.read()
            except urllib.error.HTTPError as error:
                with error:
                    return error.code

        hidden = tried.unload[0]
        assert AgentStatus.model_validate_json(get("/v1/status")) == pod.agent.status
        assert get(f"/v1/warmup/{hidden}/data") == get(f"/v1/warmup/{hidden}/..%2Fx%3F.bin") == b"sample" * 3
        assert get(f"/v1/warmup/{hidden}/unused") == 404
        assert get("/v1/warmup/m/data") == get(f"/v1/warmup/{hidden}/..%2F1%2Fmodel.py") == 404
        assert (get("/ready"), get("/v1/status", b"{}")) == (503, 501)
        web.shutdown()
