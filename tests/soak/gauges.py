"""What must not grow, read from processes that live through the whole run."""

import statistics

from tests.cluster.models import FIND_TRITON

_OF_PROCESS = "grep VmRSS /proc/{0}/status | tr -dc 0-9; echo; ls /proc/{0}/fd | wc -l"
_OF_AGENT = f"read agent </proc/1/task/1/children; {_OF_PROCESS.format('$agent')}; du -sk /data | cut -f1"
_OF_TRITON = (
    f"{FIND_TRITON}; {_OF_PROCESS.format('$triton')}; du -skc /dev/shm /tmp /run/triton-operator | tail -1 | cut -f1"
)

# By how much the last third of the readings may lie above the first: a share, and an amount.
LEEWAY = {"memory kB": (0.05, 2048), "descriptors": (0, 4), "disk kB": (0.05, 2048)}


def read(scene, leader, pod):
    of_operator = scene.operator.kubectl("exec", leader["metadata"]["name"], "--", "sh", "-c", _OF_PROCESS.format(1))
    texts = {
        "operator": of_operator,
        "agent": scene.web.in_pod(pod, _OF_AGENT, container="agent"),
        "Triton": scene.web.in_pod(pod, _OF_TRITON),
    }
    return {
        (process, gauge): int(value)
        for process, text in texts.items()
        for gauge, value in zip(LEEWAY, text.split(), strict=False)
    }


def trends(readings):
    """Each gauge's median in the first and in the last third, and whether that is growth."""
    third = max(len(readings) // 3, 1)
    for process, gauge in readings[0]:
        early, late = (
            statistics.median(each[process, gauge] for each in part) for part in (readings[:third], readings[-third:])
        )
        share, amount = LEEWAY[gauge]
        yield f"{process}, {gauge}", early, late, late > early * (1 + share) + amount
