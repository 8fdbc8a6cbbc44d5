import base64

import pytest

from tests.cluster.models import check, code, config, ensemble, instances, model, warmup
from tests.revisions.building import resource, revision
from triton_operator.protocol.contents import HOOKS, ListedFile, Listing
from triton_operator.protocol.server_state import ServedVersion, ServerState
from triton_operator.revisions import layouts, trial
from triton_operator.revisions.review import describe, review
from triton_operator.revisions.revision import intent, revision_id

URI = "pvc://claim/m"


def source(*paths, text='backend: "python"', hooks=()):
    entries = dict.fromkeys(paths, ListedFile(size=1, file_version="1"))
    return {URI: Listing(entries=entries, config=base64.b64encode(text.encode()).decode(), hooks=hooks)}


@pytest.mark.parametrize(
    ("policy", "versions"), [({}, [10]), ({"latest": {"num_versions": 2}}, [2, 10]), ({"all": {}}, [1, 2, 10])]
)
def test_a_policy_is_pinned_to_what_the_source_has(policy, versions):
    spec = {"source": {"uri": URI}, "config": {"version_policy": policy} if policy else {}}
    listed = source("1/model.py", "2/model.py", "10/model.py", "011/model.py")
    (pinned,) = revision({"m": spec}, sources=listed).models
    assert pinned.parsed.version_policy.specific.versions == versions
    assert sorted(pinned.artifacts) == sorted(["", *map(str, versions)])


@pytest.mark.parametrize(
    ("spec", "listed", "words"),
    [
        ({"config": {"version_policy": {"specific": {"versions": [1, 2]}}}}, source("1/model.py"), "2"),
        ({}, source("model.py"), "version"),
        ({}, source("1/model.py", text="max_batch_size: {"), f"config.pbtxt of {URI}: line 1"),
    ],
)
def test_what_only_the_source_shows_is_an_error_once_it_is_listed(spec, listed, words):
    wanted = resource({"m": {"source": {"uri": URI}, **spec}}).spec
    assert review(wanted, {}).errors == []
    assert words in describe(review(wanted, listed).errors[0])


def test_code_in_a_source_may_complete_a_config_that_looks_wrong():
    batched = {"source": {"uri": URI}, "config": config(max_batch_size=0, **warmup(batch_size=4))}
    wanted = resource({"m": batched}).spec
    assert review(wanted, {}, assume_auto_complete=True).errors == []
    assert review(wanted, source("1/model.py", hooks=HOOKS)).errors == []
    assert "count: 4" in review(wanted, source("1/model.py")).errors[0].message


@pytest.mark.parametrize(
    ("changed", "reloads"),
    [
        (model(2, config=config(**instances(3))), False),
        (model(2, 3), False),
        (model(3), True),
        (model(2, config=config(dynamic_batching={})), True),
        (model(2) | {"files": model(2)["files"] | {"labels.txt": {"inline": ""}}}, True),
    ],
)
def test_the_marker_changes_only_when_what_serves_must_be_reloaded(changed, reloads):
    good = revision({"m": model(2)})
    assert (revision({"m": changed}, good).models[0].marker != good.models[0].marker) == reloads


def test_a_marker_never_stands_for_two_sets_of_files_under_one_version():
    first = revision({"m": model(2)})
    second = revision({"m": model(2, 3)}, first)
    back = revision({"m": model(2)}, second, [first, second])
    other = revision({"m": model(9)}, second, [first, second])
    assert first.models[0].marker == back.models[0].marker != other.models[0].marker


def test_models_come_after_those_that_they_call():
    models = {
        "a": ensemble("b", "y"),
        "b": ensemble("c"),
        "c": model(code(1, on_request='call("z")')),
        "y": model(code(1, on_request='log("a")')),  # no call: it would close a cycle
        "z": model(1),
    }
    order = [each.name for each in revision(models).models]
    assert all(order.index(callee) < order.index(caller) for caller, callee in ["ab", "ay", "bc", "cz"])


@pytest.mark.parametrize(
    ("change", "new_revision", "new_intent"),
    [
        ({"replicas": 3, "suspend": True, "service": {"type": "NodePort"}}, False, False),
        ({"server": {"shmSize": "1Gi", "tracing": {"trace_rate": 1}}}, False, False),
        ({"rollout": {"maxUnavailable": 1}}, False, True),
        ({"models": {"m": model(2, checks=[check(2)])}}, False, True),
        ({"models": {"m": model(2, configPbtxt="")}}, True, True),
        ({"server": {"env": [{"name": "A"}]}}, True, True),
    ],
)
def test_what_makes_a_revision_and_what_repeats_a_failed_one(change, new_revision, new_intent):
    old, new = resource({"m": model(2)}).spec, resource(**{"models": {"m": model(2)}} | change).spec
    assert (revision_id(old) != revision_id(new), intent(old) != intent(new)) == (new_revision, new_intent)


@pytest.mark.parametrize(("old", "new", "served"), [(1, 2, [1, 2]), (2, 1, [1])])
def test_only_a_lower_version_is_kept(old, new, served):
    good = revision({"m": model(2, 3, version=old)})
    stage = layouts.layout_of(revision({"m": model(2, 3, version=new)}, good), [good])
    assert stage.layout.folder("m").versions == served


@pytest.mark.parametrize(
    ("pinned", "ready", "next_versions"), [(1, [1], [1, 2]), (1, [1, 2], [1, 2]), (2, [1, 2], [2]), (1, [], [2])]
)
def test_a_member_keeps_the_version_that_the_serving_ensemble_pins(pinned, ready, next_versions):
    good = revision({"all": ensemble(("a", 1)), "a": model(2, 3, version=1)})
    goal = layouts.layout_of(revision({"all": ensemble(("a", 2)), "a": model(2, 3, version=2)}, good))
    served = ServerState(
        "2", {"all": {1: ServedVersion("", pins={"a": [pinned]})}, "a": dict.fromkeys(ready, ServedVersion(""))}
    )
    bridge = layouts.with_pinned_versions(goal, layouts.layout_of(good).layout, served)
    assert bridge.layout.folder("a").versions == next_versions


def test_a_trial_hides_what_changed_and_uses_what_did_not():
    def models(factor):
        return {"all": ensemble("a", "b"), "a": model(factor, config=config(name="a", **warmup())), "b": model(2)}

    good = revision(models(2))
    candidate, serving = revision(models(3), good), layouts.layout_of(good)
    tried = trial.on_serving_pod(resource(models(3)).spec, candidate, good, serving)

    hidden = {folder.trial_of: folder for folder in tried.rendered.layout.folders if folder.hidden}
    assert tried.rendered.layout.folders == [*serving.layout.folders, hidden["a"], hidden["all"]]
    assert tried.unload == [hidden["all"].name, hidden["a"].name]
    assert "model_warmup" not in tried.rendered.configs[hidden["a"].config]
    steps = tried.rendered.configs[hidden["all"].config]
    assert (f'"{hidden["a"].name}"' in steps, '"b"' in steps) == (True, True)


def test_a_change_of_instances_needs_no_trial():
    good = revision({"m": model(2, checks=[check(2)])})
    scaled = {"m": model(2, checks=[check(2)], config=config(**instances(2)))}
    assert trial.on_serving_pod(resource(scaled).spec, revision(scaled, good), good, layouts.layout_of(good)) is None
