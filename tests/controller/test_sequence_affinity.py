"""A sequence model on several pods gets a warning Event, however it came to have them."""

from tests.fakes.specs import Model

SEQUENCES = Model(config={"sequence_batching": {}})


def warnings(web):
    return sum(event["reason"] == "ConfigWarning" and "sessionAffinity" in event["message"] for event in web.events)


def test_a_rollout_warns(env):
    assert warnings(env.serve(SEQUENCES, replicas=2)) == 1


def test_scaling_warns_once_unless_there_is_affinity(env):
    web = env.serve(SEQUENCES, replicas=1)
    assert warnings(web) == 0
    web.update(replicas=2)
    web.settle()
    assert warnings(web) == 1
    web.update(replicas=3, patch={"service": {"sessionAffinity": "ClientIP"}})
    web.settle()
    assert warnings(web) == 1
