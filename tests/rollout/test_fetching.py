"""What the status says about downloads."""

import pytest

from triton_operator.protocol.agent_status import AgentStatus, FetchProgress
from triton_operator.rollout.pod_status import progress_of
from triton_operator.rollout.pods import Pod


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ([], None),
        ([(2**29, 2**31)], "pod p0 is fetching it: 512.0 MiB of 2.0 GiB (25%)."),
        ([(900, 1000), (10, 1000)], "pod p1 is fetching it: 10 bytes of 1000 bytes (1%). 2 pods are working on it."),
        ([(1536, 0)], "pod p0 is fetching it: 1.5 KiB."),
    ],
)
def test_progress_is_that_of_the_slowest_pod(figures, words):
    agents = [
        AgentStatus(progress=FetchProgress(activity="fetching it", done=done, total=total)) for done, total in figures
    ]
    assert progress_of([Pod(f"p{n}", "t", agent=agent) for n, agent in enumerate([*agents, AgentStatus()])]) == words
