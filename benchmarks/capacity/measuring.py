"""Quick access to the API server, and readings of the operator's process."""

import json
import os
import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import urllib3

from tests.cluster.harness import eventually
from tests.cluster.operator import Operator, count_writes

IDLE = 120  # These seconds cover two resyncs, and four polls of every server.
RESTARTS = 5


class ApiClient:
    """A client that uses `kubectl proxy`, since a kubectl for each request would take longer than what is measured."""

    def __init__(self, root):
        self._root, self._pool = root, urllib3.PoolManager(maxsize=8)

    def send(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        answer = self._pool.request(method, self._root + path, json=body, headers={"Content-Type": kind})
        assert answer.status < 300, answer.data
        return answer.json()

    @contextmanager
    def watch(self, path):
        version = self.send("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]
        url = f"{self._root}{path}?watch=1&resourceVersion={version}"
        with urllib.request.urlopen(url, timeout=60) as stream:
            yield (json.loads(line)["object"] for line in stream)


def in_parallel(work, items):
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(work, items))


@dataclass(frozen=True)
class ProcessUsage:
    """A process's CPU seconds and memory at one moment."""

    at: float
    cpu: float
    megabytes: float
    peak: float


class MeasuredOperator(Operator):
    """The installed operator, with readings of its CPU time, memory and writes."""

    def read(self, deployment=None):
        stat, *status = self.kubectl(
            "exec", f"deployment/{deployment or self.name}", "--", "cat", "/proc/1/stat", "/proc/1/status"
        ).splitlines()
        ticks = sum(map(int, stat.rpartition(")")[2].split()[11:13]))
        sizes = {line.split(":")[0]: int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("Vm")}
        return ProcessUsage(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK"), sizes["VmRSS"], sizes["VmHWM"])

    def wait_until_idle(self):
        def is_idle():
            before = self.read()
            time.sleep(3)
            return self.read().cpu - before.cpu < 0.1

        self.leader()
        eventually(is_idle, "the operator to be idle")
        return self.read()

    def restart(self):
        """Restart it, and return the new process's usage once it is idle, and the number of its writes."""
        before = count_writes(self.cluster)
        self.kubectl("delete", "pod", self.leader()["metadata"]["name"])
        self.wait_rolled_out()
        return self.wait_until_idle(), count_writes(self.cluster) - before

    def restarts(self):
        """The median CPU seconds of several restarts, and all their writes. Single restarts vary too much."""
        readings, written = zip(*(self.restart() for _ in range(RESTARTS)), strict=True)
        return statistics.median(reading.cpu for reading in readings), sum(written)

    def idle(self):
        """Its share of a core, its writes, and its last reading."""
        before, first = count_writes(self.cluster), self.read()
        time.sleep(IDLE)
        last = self.read()
        return (last.cpu - first.cpu) / (last.at - first.at), count_writes(self.cluster) - before, last
