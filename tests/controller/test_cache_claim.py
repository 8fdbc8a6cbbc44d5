"""`server.cacheClaim` is a setting of the pods like any other."""


def has_cache(pod):
    return "--cache" in pod.body["spec"]["initContainers"][0]["command"]


def test_setting_a_cache_replaces_the_pods_and_removing_it_returns_to_the_first_revision(env):
    web = env.serve()
    first = web.status.current_revision
    web.update(patch={"server": {"cacheClaim": "cache"}})
    assert (web.settle(), list(map(has_cache, web.pods))) == ("Serving", [True, True])
    web.update(patch={})
    assert (web.settle(), list(map(has_cache, web.pods))) == ("Serving", [False, False])
    assert web.status.current_revision == first


def test_a_cache_that_cannot_be_mounted_is_named_and_the_old_pods_stay(env):
    web = env.serve()
    pods = web.pods
    env.deployments.set_gpus(len(pods))  # The new pod must not start before its volume is held.
    web.update(patch={"server": {"cacheClaim": "one-node"}})
    env.run_until(lambda: len(web.pods) > len(pods))
    next(filter(has_cache, web.pods)).hold_volume(1000)
    env.deployments.set_gpus(len(pods) + 1)
    assert (web.settle(), web.pods) == ("PodsNotStarted", pods)
    assert "the PVC one-node must be ReadWriteMany" in web.message
