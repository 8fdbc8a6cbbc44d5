"""The autoscaler from end to end: Triton's statistics in, loads and replicas out. tests/autoscaling has its policy."""

from tests.fakes.specs import Model

AUTOSCALING = {"targetQueueTime": "50ms", "maxInstances": {"a": 2}, "maxReplicas": 2, "scaleDownAfter": "5s"}


def instances(web):
    return [pod.triton.ready_models()["a"][1].instances for pod in web.pods if pod.ready]


def test_a_queue_adds_instances_and_then_pods_which_go_again_with_the_traffic(env):
    web = env.create(Model(inline="heavy 0"), replicas=1, autoscaling=AUTOSCALING)
    env.run_until(lambda: web.reason == "Serving")
    revision, sizes = web.status.current_revision, {}

    def has_size(size):
        sizes[tuple(instances(web))] = None
        return instances(web) == size

    web.traffic = 35  # An instance answers 10 requests a second.
    env.run_until(lambda: has_size([2, 2]))
    assert list(sizes)[:2] == [(1,), (2,)]
    web.traffic = 0
    env.run_until(lambda: has_size([1]))
    assert (web.generation, web.status.current_revision, len(web.revisions)) == (1, revision, 1)
