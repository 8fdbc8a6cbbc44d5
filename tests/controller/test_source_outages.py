"""A rollout whose source is unavailable."""

from tests.fakes.specs import ON_PVC, Model
from triton_operator.protocol.agent_status import FetchFailure


def stall_in_an_outage(env, reason, *, permanent):
    """The outage is over when this returns."""
    web = env.serve(Model(inline=None), rollout={"progressDeadline": "15s"})
    for pod in web.pods:
        pod.agent.outage = FetchFailure(reason=reason, message="it is away. Trying again.", permanent=permanent)
    web.release(None)
    env.run_until(lambda: "Stalled" in web.conditions)
    assert (web.reason, len(web.pods_serving(ON_PVC[1]))) == (reason, 2)
    for pod in web.pods:
        pod.agent.outage = None
    return web


def test_an_outage_past_the_deadline_stalls_and_is_retried_later(env):
    web = stall_in_an_outage(env, "SourceUnreachable", permanent=False)
    assert web.message.count("15s") == 2  # how long there was no progress, and when it is tried again
    assert "it is away.\n" in web.message  # The agent's "Trying again." no longer holds.
    env.run(12)
    assert "Stalled" in web.conditions
    env.run_until(lambda: "Ready" in web.conditions)
    assert (len(web.pods_serving(ON_PVC[2])), web.event_reasons.count("SourceUnreachable")) == (2, 1)


def test_a_permanent_source_failure_is_not_retried(env):
    web = stall_in_an_outage(env, "SourceForbidden", permanent=True)
    attempt = web.attempt
    env.run(200)
    assert (web.reason, web.attempt) == ("SourceForbidden", attempt)
