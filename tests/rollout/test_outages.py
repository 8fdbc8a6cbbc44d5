"""A store that is away, and what the status says of downloads."""

import pytest

from tests.rollout.scenes import message, pods_on, reasons, release, serving
from tests.rollout.wishes import ON_CLAIM, Model
from triton_operator.protocol.agent_status import AgentStatus, FetchFailure, FetchProgress
from triton_operator.rollout.fetching import progress_of
from triton_operator.rollout.pods import Pod


def in_an_outage(reason, *, permanent):
    cluster = serving(Model(inline=None))
    for pod in cluster.pods:
        pod.outage = FetchFailure(reason=reason, message="it is away.", permanent=permanent)
    release(cluster, None)
    cluster.run_until(lambda: cluster.status.is_true("Stalled"))
    assert (cluster.reason, pods_on(cluster, ON_CLAIM[1])) == (reason, 2)
    for pod in cluster.pods:
        pod.outage = None
    return cluster


def test_an_outage_past_the_deadline_stalls_and_is_tried_again_after_a_rest():
    cluster = in_an_outage("SourceUnreachable", permanent=False)
    assert "no progress for 40s" in message(cluster)
    assert "tried again after 40s" in message(cluster)
    cluster.run(30)
    assert cluster.status.is_true("Stalled")
    cluster.run_until(lambda: cluster.status.is_true("Ready"))
    assert (pods_on(cluster, ON_CLAIM[2]), reasons(cluster).count("SourceUnreachable")) == (2, 1)


def test_what_cannot_pass_stays_stalled():
    cluster = in_an_outage("SourceForbidden", permanent=True)
    attempt = cluster.attempt
    cluster.run(200)
    assert (cluster.reason, cluster.attempt) == ("SourceForbidden", attempt)


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ([], None),
        ([(2**29, 2**31)], "pod p0 is fetching it: 512.0 MiB of 2.0 GiB (25%)."),
        ([(900, 1000), (10, 1000)], "pod p1 is fetching it: 10 bytes of 1000 bytes (1%). 2 pods are at it."),
        ([(1536, 0)], "pod p0 is fetching it: 1.5 KiB."),
    ],
)
def test_progress_is_that_of_the_slowest_pod(figures, words):
    pages = [
        AgentStatus(progress=FetchProgress(activity="fetching it", done=done, total=total)) for done, total in figures
    ]
    assert progress_of(Pod(f"p{n}", "t", page=page) for n, page in enumerate([*pages, AgentStatus()])) == words
