"""What the operator records about the last failed rollout, for `tritonctl logs --failed`."""

from triton_operator.api import names
from triton_operator.protocol.kept_logs import KeptLogs


def kept_logs(web):
    annotated = {each["data"]["id"]: each["metadata"]["annotations"].get(names.LOGS) for each in web.revisions}
    return {key: KeptLogs.model_validate_json(text) for key, text in annotated.items() if text}


def test_the_last_failure_and_its_logs_outlast_the_pod_a_revert_and_a_new_leader(env):
    web = env.serve()
    good = web.spec
    web.update(good.with_model("a", inline="misconfigured 1"), image="triton:2")
    assert web.settle() == "LoadFailed"
    failure = web.status.rollout.last_failure
    assert (failure.reason, failure.revision) == ("LoadFailed", web.status.update_revision)
    assert failure.started_at < failure.ended_at
    assert failure.pods[0] in failure.message
    assert failure.pods[0] not in [pod.name for pod in web.all_pods]

    env.operator.restart()
    web.update(good.with_model("a", inline="works 2"))
    assert web.settle() == "Serving"
    assert web.status.rollout.last_failure == failure
    kept = kept_logs(web)[failure.revision]
    assert kept.pod == failure.pods[0]
    assert "Poll failed for model directory 'a'" in kept.logs[0].lines[-1]

    web.release("misconfigured 3")
    assert web.settle() == "LoadFailed"
    assert list(kept_logs(web)) == [web.status.update_revision]


def test_only_the_pods_that_took_part_are_recorded(env):
    web = env.serve(replicas=3)
    web.release("fails 1")
    assert web.settle() == "LoadFailed"
    (pod,) = web.status.rollout.last_failure.pods
    assert f"on pod {pod}:" in web.message
    assert web.message.endswith("`tritonctl logs web --failed`.")


def test_a_huge_log_still_fits_in_an_annotation(env):
    web = env.serve(replicas=1)
    env.api.logs[web.pods[0].name] = ("\x01" * 9000 + "\n") * 100
    web.release("misconfigured 1")
    assert web.settle() == "LoadFailed"
    assert sum(map(len, web.revisions[-1]["metadata"]["annotations"].values())) < 200 * 1024
    assert "Poll failed" in kept_logs(web)[web.status.update_revision].logs[0].lines[-1]
