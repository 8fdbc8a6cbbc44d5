"""Detects leaks of memory, file descriptors and disk in the processes that run for the whole soak."""

import statistics

from tests.cluster.models import FIND_TRITON

_OF_PROCESS = "grep VmRSS /proc/{0}/status | tr -dc 0-9; echo; ls /proc/{0}/fd | wc -l"
_OF_AGENT = f"read agent </proc/1/task/1/children; {_OF_PROCESS.format('$agent')}; du -sk /data | cut -f1"
_OF_TRITON = (
    f"{FIND_TRITON}; {_OF_PROCESS.format('$triton')}; du -skc /dev/shm /tmp /run/triton-operator | tail -1 | cut -f1"
)

# By how much the last third of the readings may exceed the first: a fraction plus an absolute amount.
TOLERANCE = {"memory kB": (0.05, 2048), "descriptors": (0, 4), "disk kB": (0.05, 2048)}


def read(state, leader, pod):
    of_operator = state.operator.kubectl("exec", leader["metadata"]["name"], "--", "sh", "-c", _OF_PROCESS.format(1))
    texts = {
        "operator": of_operator,
        "agent": state.web.shell(pod, _OF_AGENT, container="agent"),
        "Triton": state.web.shell(pod, _OF_TRITON),
    }
    return {
        (process, gauge): int(value)
        for process, text in texts.items()
        for gauge, value in zip(TOLERANCE, text.split(), strict=False)
    }


def trends(readings):
    """Each gauge's median in the first and in the last third, and whether that is growth."""
    third = max(len(readings) // 3, 1)
    for process, gauge in readings[0]:
        early, late = (
            statistics.median(each[process, gauge] for each in part) for part in (readings[:third], readings[-third:])
        )
        share, amount = TOLERANCE[gauge]
        yield f"{process}, {gauge}", early, late, late > early * (1 + share) + amount
