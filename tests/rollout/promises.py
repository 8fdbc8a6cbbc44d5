"""The promises, judged by what the fake servers really hold and what the user really asked for."""

from tests.rollout.wishes import ENSEMBLE, MEMBER, behaviour


def serves(pod, wish):
    """Lower versions may be there too, for clients that pin them."""
    ready = pod.triton.ready() if pod.triton else {}
    if ready.keys() != {*wish.models, *[ENSEMBLE] * bool(wish.ensemble)} or pod.image != wish.image:
        return False
    if wish.ensemble and pod.triton.answers(ENSEMBLE) != wish.models[MEMBER].code:
        return False
    return all(
        max(ready[name]) == model.version
        and pod.triton.answers(name) == model.code
        and ready[name][model.version].version.instances == (model.instances,)
        for name, model in wish.models.items()
    )


def check_plan(cluster, plan):
    _check_promotion(cluster, plan.status)
    _check_status(cluster, plan.status)
    _check_conditions(cluster, plan.status)
    assert not (cluster.wish.suspend and plan.actions), "a suspended resource's pods were touched"


# A bad change never replaces a good one.


def _check_promotion(cluster, status):
    if status.current_revision != cluster.status.current_revision:
        assert not cluster.wish.flaws(), f"a bad revision became last good: {cluster.wish.flaws()}"
        assert any(serves(pod, cluster.wish) for pod in cluster.pods), "last good has never been served"


def check_pod(cluster, pod, was_healthy):
    assert not (pod.page and pod.page.failures), f"{pod.name} was sent to a claim that it does not mount"
    if pod.triton is None:
        return  # a model that kills Triton takes its pod out until the restart, and nothing can prevent that
    if cluster.status.current_revision:
        assert pod.healthy or not was_healthy, f"the operator made {pod.name} unready"
    for name in pod.triton.ready() if pod.ready else ():
        code = pod.triton.answers(name)
        guarded = behaviour(code) == "wrong" and code not in cluster.unchecked
        assert not guarded or name.startswith("trial-"), f"clients of {pod.name} get wrong answers from {name}"


def check_capacity(cluster):
    replicas, unavailable = cluster.allowance
    if cluster.status.current_revision:
        assert sum(pod.ready for pod in cluster.pods) >= replicas - unavailable, "too few pods are left"


def check_replacement(cluster, pod):
    """Only a restart ends a hung load, so that may cost one pod beyond maxUnavailable, but never two."""
    assert pod.triton is None or pod.triton.jobs, f"{pod.name} was deleted, though nothing hangs on it"
    if pod.ready:
        assert cluster.pods == cluster.deployment.all_pods, "a ready pod was deleted while another was leaving"


# Serving does not need the operator.


def check_start(cluster, pod):
    if pod.config_map != cluster.config_map:
        return  # it starts on an earlier last good, and the fake has checked that this loads
    wish, revision = cluster.blessed or (None, None)
    if revision and pod.template.id == revision.template.id:
        assert serves(pod, wish), f"{pod.name} did not start on last good"
        assert pod.ready
    else:
        assert not pod.triton.ready(), f"{pod.name} started on a revision that is not last good"


# Status is what the servers said.


def _check_status(cluster, status):
    ready = [pod for pod in cluster.pods if pod.ready]
    assert (status.replicas, status.ready_replicas) == (len(cluster.pods), len(ready))
    for name, model in status.models.items():
        real = {number for pod in ready for number in pod.triton.ready().get(name, ())}
        assert set(model.versions) <= real, f"no ready pod serves all of {name} {model.versions}"
        assert not name.startswith("trial-")
    if status.is_true("Ready"):
        assert len(ready) == len(cluster.pods) == cluster.wish.replicas, "Ready with pods missing"
        assert all(serves(pod, cluster.wish) for pod in ready), "Ready, but a pod does not serve the spec"


def _check_conditions(cluster, status):
    """kstatus takes a resource with neither Reconciling nor Stalled for finished."""
    assert {status.observed_generation, *(c.observed_generation for c in status.conditions)} == {cluster.generation}
    verdicts = [kind for kind in ("Ready", "Reconciling", "Stalled") if status.is_true(kind)]
    assert len(verdicts) == 1 or (cluster.wish.suspend and not verdicts), verdicts
    assert status.is_true("Reconciling") or not status.is_true("Paused")
    assert status.is_true("Available") == any(pod.ready for pod in cluster.pods)


# Every run comes to rest.


def _lacks_gpus(cluster):
    return not all(pod.scheduled for pod in cluster.pods)


def is_under_way(cluster):
    """Pods of last good that find no GPU are waited for without end, as a Deployment's are."""
    status = cluster.status
    waits_for_gpus = cluster.attempt is None and _lacks_gpus(cluster)
    return status.is_true("Reconciling") and not status.is_true("Paused") and not waits_for_gpus


def check_rest(cluster):
    status = cluster.status
    if status.is_true("Stalled") and status.current_revision and not cluster.wish.suspend:
        good = cluster.wish_of(status.current_revision)
        if not _lacks_gpus(cluster):
            assert len(cluster.pods) == cluster.wish.replicas
            assert all(pod.ready and serves(pod, good) for pod in cluster.pods), "Stalled, but not on last good"
