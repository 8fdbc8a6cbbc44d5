"""`tritonctl diff` forecasts a change, and the real controller then carries it out in the fake cluster."""

import asyncio
import json
from dataclasses import replace

import pytest

from tests.controller.random_run import CHANGES, RandomRun
from tests.fakes.cluster import FakeCluster
from tests.fakes.specs import CALLEE, IMAGES, MODEL, PAUSE, URI, Model
from triton_operator.cli.connection import Connection
from triton_operator.cli.diff.applying import LAST_APPLIED
from triton_operator.cli.diff.compare import with_cluster
from triton_operator.cli.diff.manifests import Manifest
from triton_operator.kube.client import ApiError
from triton_operator.revisions.revision import Revision

# The others do more than edit the spec, such as upload to a source, which no diff can see.
EDITS = [each for each in CHANGES if "_and_" not in each.__name__]


class FakeViewer:
    """The client of a user with the view role, to whom `live` seems to have been applied by kubectl."""

    def __init__(self, api, live):
        annotations = live["metadata"].get("annotations", {}) | {LAST_APPLIED: json.dumps({"spec": live["spec"]})}
        self._api, self._live = api, live | {"metadata": live["metadata"] | {"annotations": annotations}}

    async def read(self, *_):
        return self._live

    async def get(self, kind, namespace, name):
        return self._api.get(kind, name, namespace)

    async def read_all(self, kind, namespace, _):
        return self._api.list(kind, namespace)

    async def try_spec(self, *_, exists):
        raise ApiError(403, "forbidden")


def diff(env, web, spec, live=None):
    connection = Connection("", None, None, None)
    connection.client = FakeViewer(env.api, live or web.body)
    manifest = Manifest(web.name, web.namespace, {"metadata": {}, "spec": spec.to_json()})
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(with_cluster(connection, [manifest]))[0]


def stored(web, revision):
    return next(
        (Revision.model_validate(each["data"]) for each in web.revisions if each["data"]["id"] == revision), None
    )


def what_changes(last_good, candidate):
    """By what Triton goes by: the marker, the folders and the config."""
    found = dict.fromkeys((model.name for model in (last_good.models if last_good else ())), "removed")
    for new in candidate.models:
        old = last_good and last_good.model(new.name)
        differences = {"reloaded": "marker", "versions": "artifacts", "instances": "config"}
        kinds = (kind for kind, field in differences.items() if getattr(old, field) != getattr(new, field))
        found[new.name] = next(kinds, None) if old else "added"
    return {name: kind for name, kind in found.items() if kind}


def finish(env, web):
    """Promotes every pause, and returns its step and number of pods. A load that hangs is not waited for."""
    paused = []
    while True:
        env.run_until(lambda: not web.is_progressing, 60, must=False)
        if "Paused" not in web.conditions:
            return paused
        if web.attempt.phase == "Shadowing":
            web.promote()
            env.run_until(lambda: not web.attempt or web.attempt.phase != "Shadowing")
            continue
        paused.append((web.attempt.step, len(web.selected_pods)))
        web.promote()
        env.run_until(lambda: not web.attempt or web.attempt.failure or web.attempt.step > paused[-1][0])


def check_agreement(env, web, forecast):
    """The spec has just been changed. Returns what kind of case it was."""
    seen, plan, last_good = len(web.events), forecast.rollout, stored(web, web.status.current_revision)

    def events():
        return web.event_reasons[seen:]

    env.run_until(lambda: "RolloutStarted" in events() or (web.is_observed and not web.is_progressing), must=False)
    if "RolloutStarted" not in events():
        if forecast.refusal:
            assert web.reason == forecast.refusal.reason
            return "refused"
        if plan and not plan.is_under_way:  # It never got as far as the diff can see.
            assert not web.spec.replicas or (web.attempt.failure and not web.attempt.resolved)
            assert not web.spec.replicas or forecast.assumptions
        return "none"

    attempt, candidate = web.attempt, stored(web, web.attempt.revision)
    assert (plan.revision, plan.why, plan.method == "InPlace") == (candidate.id, candidate.why, attempt.in_place)
    foreseen = {model.name: model for model in plan.models if model.change != "callees"}
    changes = what_changes(last_good, candidate)
    assert foreseen.keys() == changes.keys()
    for name, model in foreseen.items():
        assert model.change in (changes[name], "source")
        assert model.new_versions in (None, getattr(candidate.model(name), "versions", None))
    paused = finish(env, web)
    if "RolloutSucceeded" in events() and "Superseded" not in events()[events().index("RolloutStarted") :]:
        assert ("TrialPassed" in events()) == (plan.trial is not None)
        is_shadowed = bool(plan.shadow and (plan.shadow.models or plan.shadow.unsupported))
        if not (web.shadow and "no pod is serving" in web.shadow.message):  # The last may have gone since the diff.
            assert is_shadowed == bool(web.shadow and web.shadow.outcome != "Skipped")
        assert events().count("StepPassed") == len(plan.steps)
        assert {number for number, step in enumerate(plan.steps) if step.pause} <= dict(paused).keys()
        assert all(plan.steps[number].pause or plan.analysed_models for number, _ in paused)
        assert all(pods <= plan.steps[number].pods for number, pods in paused)
    return plan.method


def random_case(seed):
    with FakeCluster(seed=seed) as env:
        run = RandomRun(env, seed, print)
        web = run.web
        for number in range(run.choose([1, 2, 3])):
            if number:
                run.specs.append(web.spec)
                run.wait(run.choose(["idle", "idle", "idle", "holding", "loading", "rolling back"]))
            live = web.body
            run.choose(EDITS)(run)
            if CALLEE not in web.spec.models and not run.may_lack_callee:
                web.update_model(calls=False)
            print(web.spec)
        return check_agreement(env, web, diff(env, web, web.spec, live))


@pytest.mark.parametrize(
    "seeds", [range(30), pytest.param(range(30, 200), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_the_forecast_of_a_random_change_comes_true(seeds):
    kinds = [random_case(seed) for seed in seeds]
    assert min(kinds.count(kind) for kind in ("InPlace", "NewPods", "none")) > len(seeds) / 10


def change(env, web, spec, kind):
    forecast = diff(env, web, spec)
    web.update(spec)
    assert check_agreement(env, web, forecast) == kind
    return forecast


def test_a_return_within_the_window_skips_its_pauses(env):
    web = env.serve(replicas=4, rollout={"steps": [{"pods": "50%", "pause": True}], "rollbackWindow": 1})
    first = web.spec
    forward = change(env, web, first.with_model(MODEL, inline="works 1"), "InPlace").rollout
    assert (forward.returns_by, forward.steps[0].pods, forward.steps[0].pause) == (0, 2, True)
    back = change(env, web, first, "InPlace")
    assert (back.rollout.returns_by, back.rollout.steps[0].pause) == (1, False)
    assert "rollbackWindow" in back.notes[0]


def test_a_stalled_resource(env):
    web = env.serve()
    good = web.spec
    web.release("fails 1")
    assert web.settle() == "LoadFailed"
    assert "stays so" in change(env, web, replace(web.spec, replicas=3), "none").notes[0]
    assert "tried again" in change(env, web, replace(web.spec, rollout=PAUSE), "InPlace").notes[0]
    web.settle()
    fixed = diff(env, web, web.spec.with_model(MODEL, inline="works 2")).rollout.models[0]
    assert (fixed.old_versions, fixed.new_versions) == ([1], [2])
    assert "stops being stalled" in change(env, web, good, "none").notes[0]


def test_a_paused_rollout_goes_on_or_is_superseded(env):
    web = env.serve(rollout=PAUSE)
    web.release("works 1")
    assert web.settle() == "AwaitingPromotion"
    assert change(env, web, replace(web.spec, replicas=3), "none").rollout.is_under_way
    assert "starts over" in diff(env, web, web.spec.with_model(MODEL, checked=True)).notes[0]
    assert "stops" in change(env, web, web.spec.with_model(MODEL, inline="works 2"), "InPlace").notes[0]


def test_a_suspended_resource_gets_the_forecast_for_when_it_is_resumed(env):
    web = env.serve()
    suspended = replace(web.spec.with_model(MODEL, inline="works 1"), suspend=True)
    forecast = diff(env, web, suspended)
    assert "suspended" in forecast.notes[0]
    web.update(suspended)
    env.run(5)
    assert change(env, web, replace(suspended, suspend=False), "InPlace").rollout == forecast.rollout


@pytest.mark.parametrize(
    ("edit", "method", "pods"),
    [
        (lambda spec: spec.with_model(MODEL, inline="works 1"), "InPlace", 1),
        (lambda spec: replace(spec, image=IMAGES[1]), "NewPods", 1),
        (lambda spec: replace(spec.with_model(MODEL, inline="works 1"), autoscaling=None), "InPlace", 2),
    ],
    ids=["model", "image", "model, and no more sleep"],
)
def test_a_sleeping_resource_gets_the_forecast_for_when_it_has_woken(edit, method, pods):
    with FakeCluster(has_activator=True) as env:
        web = env.serve(autoscaling={"scaleToZero": {"idleAfter": "20s"}})
        env.run_until(lambda: web.sleep_phase == "Asleep" and not web.all_pods)
        assert diff(env, web, web.spec).changed is False
        forecast = diff(env, web, edit(web.spec))
        web.update(edit(web.spec))
        env.run_until(lambda: web.attempt and web.attempt.resolved)
        assert (forecast.rollout.revision, forecast.rollout.method) == (web.attempt.revision, method)
        assert web.attempt.in_place == (web.status.ready_replicas > 0) == (method == "InPlace")
    assert (forecast.rollout.replicas, "asleep" in " ".join(forecast.notes)) == (pods, pods == 1)


def test_an_unchanged_source_has_the_files_that_were_stored(env):
    web = env.serve(Model(inline=None))
    first = web.spec
    (scaled,) = change(env, web, first.with_model(MODEL, instances=2), "InPlace").rollout.models
    assert (scaled.change, scaled.files, scaled.config[0].field) == ("instances", [], "instance_group[0].count")
    newer = change(env, web, web.spec.with_model(MODEL, version=2), "InPlace")
    assert [(each.path, each.change) for each in newer.rollout.models[0].files] == [
        ("1/model.py", "removed"),
        ("2/*", "added"),
    ]
    assert f"version 2 at {URI} are not known" in newer.assumptions[0]
    back = change(env, web, first, "InPlace").rollout
    assert (back.returns_by, [each.path for each in back.models[0].files]) == (2, ["1/model.py", "2/model.py"])


def test_a_refreshed_revision_is_the_baseline(env):
    web = env.serve(Model(latest=True), rollout={"refreshInterval": "10s"})
    before = web.status.current_revision
    env.store.upload(2)
    env.run_until(lambda: web.status.current_revision != before and web.reason == "Serving")
    same = diff(env, web, web.spec)
    assert (same.changed, same.rollout) == (False, None)
    scaled = change(env, web, web.spec.with_model(MODEL, instances=2), "InPlace")
    assert (scaled.rollout.models[0].change, scaled.rollout.models[0].new_versions) == ("instances", [2])
    assert "newer version" in scaled.assumptions[-1]


def test_removing_a_callee_is_refused(env):
    web = env.serve(models={MODEL: Model(calls=True), CALLEE: Model()})
    forecast = change(env, web, replace(web.spec, models={MODEL: Model(calls=True)}), "refused")
    assert web.message.startswith(forecast.refusal.message)
