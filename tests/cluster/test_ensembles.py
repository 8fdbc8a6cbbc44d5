"""Ensembles and BLS: models that call other models."""

from tests.cluster.models import calls, check, code, config, ensemble, manifest, model, tensor


def rollout_message(web):
    return [message for reason, message in web.events() if reason == "RolloutStarted"][-1]


def test_members_change_version_and_a_broken_mapping_changes_nothing(ns):
    def pipeline(version, step):
        return manifest({"all": ensemble("a", step), "a": model(2), "b": model(3, 5, version=version)}, 2)

    web = ns.serve(pipeline(1, "b"))
    restarts = web.restart_counts()
    with web.traffic("all", interval=0.01) as traffic:
        for version, step in [(2, "b"), (1, ("b", 1)), (2, ("b", 2)), (1, ("b", 1))]:
            assert web.apply(pipeline(version, step)).wait_ready()["models"]["b"]["versions"] == [version]
            assert web.answers("all") == [{1: 6, 2: 10}[version]] * 2

        broken = pipeline(1, ("b", 1))
        broken["spec"]["models"]["all"]["config"]["ensemble_scheduling"]["step"][1]["input_map"] = {"X": "between0"}
        stalled = web.apply(broken).wait_stalled()
        assert (stalled["reason"], "X" in stalled["message"]) == ("InvalidSpec", True)
        assert web.answers("all") == [6, 6]
    assert traffic.failures == []
    assert web.restart_counts() == restarts


SELF_DESCRIBING = (
    code(2)
    + """
    @staticmethod
    def auto_complete_config(config):
        config.set_max_batch_size(8)
        config.add_input({"name": "IN", "data_type": "TYPE_FP32", "dims": [4]})
        config.add_output({"name": "OUT", "data_type": "TYPE_FP32", "dims": [4]})
        return config
"""
)


def test_a_broken_mapping_that_only_triton_can_see_fails_its_trial(ns):
    models = {"all": ensemble("a"), "a": model(SELF_DESCRIBING, config={})}
    web = ns.serve(manifest(models))
    restarts = web.restart_counts()
    with web.traffic("all") as traffic:
        models["all"]["config"]["ensemble_scheduling"]["step"][0]["input_map"] = {"X": "IN"}
        stalled = web.apply(manifest(models)).wait_stalled()
        assert stalled["reason"] == "LoadFailed"
        assert "trial-" not in stalled["message"]
        assert traffic.answers() == {2}
    assert traffic.failures == []
    assert web.restart_counts() == restarts


def test_a_member_that_is_incompatible_with_the_serving_ensemble_needs_new_pods(ns):
    web = ns.serve(manifest({"all": ensemble("a"), "a": model(2)}))
    before = set(web.restart_counts())
    renamed = model(code(3).replace('"IN"', '"X"'), config=config(input=[tensor("X")]))
    rewired = ensemble("a")
    rewired["config"]["ensemble_scheduling"]["step"][0]["input_map"] = {"X": "IN"}
    with web.traffic("all") as traffic:
        web.apply(manifest({"all": rewired, "a": renamed})).wait_ready()
        assert traffic.answers() == {3}
    assert traffic.failures == []
    assert not before & set(web.restart_counts())
    assert "the serving all could not work with the new a" in rollout_message(web)


def test_a_bls_model_loads_after_its_callee_and_is_tried_with_it(ns):
    web = ns.serve(manifest({"m": model(calls("x", 2)), "x": model(3)}))
    restarts = web.restart_counts()
    with web.traffic() as traffic:
        web.apply(manifest({"m": model(calls("y", 2)), "y": model(code(5, on_load="time.sleep(2)"))})).wait_ready()
        assert (traffic.answers(), web.restart_counts()) == ({10}, restarts)

        web.apply(manifest({"m": model(calls("y", 3), checks=[check(21)]), "y": model(7)})).wait_ready()
        assert traffic.answers() == {21}
        assert "m calls y" in rollout_message(web)
    assert traffic.failures == []
    assert {reply.answer for reply in traffic.replies} == {6, 10, 21}


def test_a_callers_checks_guard_its_callee_against_a_change_and_a_removal(ns):
    caller = model(calls("x", 2), checks=[check(6)])
    web = ns.serve(manifest({"m": caller, "x": model(3)}))
    with web.traffic(interval=0.01) as traffic:
        for models in ({"m": caller, "x": model(4)}, {"m": caller}):
            assert web.apply(manifest(models)).wait_stalled()["reason"] == "CheckFailed"
        assert "x is removed" in web.apply(manifest({"m": model(calls("x", 2))})).wait_stalled()["message"]
    assert (traffic.failures, {reply.answer for reply in traffic.replies}) == ([], {6})
