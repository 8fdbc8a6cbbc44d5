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
from tests.cluster.operator import Operator, writes

IDLE = 120  # seconds: two censuses, and four looks at every server
RESTARTS = 5


class Api:
    """Through `kubectl proxy`, since a kubectl for each request would take longer than what is measured."""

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


def each(work, items):
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(work, items))


@dataclass(frozen=True)
class Reading:
    at: float
    cpu: float
    megabytes: float
    peak: float


class Measured(Operator):
    def read(self):
        stat, *status = self.kubectl(
            "exec", f"deployment/{self.name}", "--", "cat", "/proc/1/stat", "/proc/1/status"
        ).splitlines()
        ticks = sum(map(int, stat.rpartition(")")[2].split()[11:13]))
        sizes = {line.split(":")[0]: int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("Vm")}
        return Reading(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK"), sizes["VmRSS"], sizes["VmHWM"])

    def await_quiet(self):
        def is_quiet():
            before = self.read()
            time.sleep(3)
            return self.read().cpu - before.cpu < 0.1

        self.leader()
        eventually(is_quiet, "the operator to come to rest")
        return self.read()

    def restart(self):
        """The new process once it is at rest, and the writes that it has made."""
        before = writes(self.cluster)
        self.kubectl("delete", "pod", self.leader()["metadata"]["name"])
        self.settle()
        return self.await_quiet(), writes(self.cluster) - before

    def restarts(self):
        """The median CPU seconds of several, which vary by as much as 100 resources cost; and all their writes."""
        readings, written = zip(*(self.restart() for _ in range(RESTARTS)), strict=True)
        return statistics.median(reading.cpu for reading in readings), sum(written)

    def idle(self):
        """Its share of a core, its writes, and its last reading."""
        before, first = writes(self.cluster), self.read()
        time.sleep(IDLE)
        last = self.read()
        return (last.cpu - first.cpu) / (last.at - first.at), writes(self.cluster) - before, last
