"""Fetching 2 GiB from MinIO, as one file and as 2,000: a server pod's agent against rclone, taking turns.

The agent is timed from `kubectl patch` until the files are in /models, which includes the controller's part. It is
compared with the faster of two tunings of rclone. Run it on a quiet machine with 10 GiB of free disk: `make bench`.
"""

import os
import random
import re
import secrets
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

import psutil

import triton_sandbox
from tests.cluster.harness import Cluster, Namespace, eventually
from tests.cluster.models import code, config, manifest
from tests.stores.servers import MINIO
from triton_sandbox.node.network import NODE_ADDRESS

RCLONE = "rclone==1.73.3"
SIZE = 2 * 2**30
FILE_COUNTS = {2: 1, 3: 2000}  # version -> files
ROUNDS = 7
TUNED = ("--ignore-checksum", "--transfers=8")
LEAN = (*TUNED, "--inplace", "--no-check-dest", "--use-server-modtime", "--local-no-set-modtime", "--s3-no-head-object")
TARGET_RATIO = 1.1
TARGET_PEAK_MB = 150
TARGET_IDLE_MB = 80
OURS, DOWNLOAD = "ours", "  the download"


def settle():
    """A virtual machine returns free memory to its host after two seconds, and getting it back costs more than the
    download. Without the wait, whoever follows the deletion of another's files would be spared that."""
    os.sync()
    time.sleep(4)


class Store:
    """MinIO and rclone, both on the sandbox's network and on the same disk as its pods."""

    def __init__(self, sandbox, folder, cleanup):
        self._sandbox, self.folder = sandbox, folder
        self.credentials = {
            "AWS_ACCESS_KEY_ID": "bench",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_ENDPOINT_URL": f"http://{NODE_ADDRESS}:9000",
        }
        user, password, url = self.credentials.values()
        self._env = {"HOME": str(folder), "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on"}
        self._env |= {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "AWS_CA_BUNDLE": ""}
        remote = {
            "TYPE": "s3",
            "PROVIDER": "Minio",
            "ACCESS_KEY_ID": user,
            "SECRET_ACCESS_KEY": password,
            "ENDPOINT": url,
        }
        self._env |= {f"RCLONE_CONFIG_STORE_{name}": value for name, value in remote.items()}
        self._rclone = triton_sandbox.programs("rclone", RCLONE) / "bin/rclone"
        minio = triton_sandbox.programs("minio", MINIO) / "bin/minio"
        server = self._start(minio, "server", f"--address={NODE_ADDRESS}:9000", folder / "minio")
        cleanup.callback(server.wait)
        cleanup.callback(server.kill)
        eventually(lambda: self._start(self._rclone, "mkdir", "store:models").wait() == 0, "MinIO")

    def _start(self, *argv):
        inside = self._sandbox.command(list(map(str, argv)))
        quiet = subprocess.DEVNULL
        return subprocess.Popen(inside.argv, env=inside.env | self._env, stdout=quiet, stderr=quiet)

    def copy(self, source, target, *flags):
        assert self._start(self._rclone, "copy", *flags, source, target).wait() == 0

    def upload(self, version, count):
        (draft := self.folder / "upload").mkdir()
        (draft / "model.py").write_text(code(version))
        block = random.Random(version).randbytes(2**20)
        for number in range(count):
            with (draft / f"weights-{number}").open("wb") as file:
                file.write(b"%08d" % number)  # Identical files would be downloaded only once.
                while (left := SIZE // count - file.tell()) > 0:
                    file.write(block[:left])
        self.copy(draft, f"store:models/m/{version}")
        shutil.rmtree(draft)

    def time_rclone(self, version, *flags):
        settle()
        began = time.monotonic()
        self.copy(f"store:models/m/{version}", self.folder / "copy", *flags)
        took = time.monotonic() - began
        shutil.rmtree(self.folder / "copy")
        return took


class MeasuredAgent:
    """The agent of one server pod, whose downloads are timed and whose memory is read from the host."""

    def __init__(self, ns, credentials):
        ns.set_secret("keys", credentials)
        source = {"uri": "s3://models/m", "secretRef": {"name": "keys"}}
        self._ns, self._model = ns, ns.serve(manifest({"m": {"source": source, "config": config(), "version": 1}}))
        (self._pod,) = self._model.pods()
        flag = f"--template={self._pod['metadata']['labels']['triton-operator.dev/template']}".encode()
        self._top = min(int(path.parent.name) for path in Path("/proc").glob("[0-9]*/cmdline") if flag in _read(path))
        self.peak = 0

    def megabytes(self, field="VmRSS"):
        """The sum over all its processes, so memory pages that they share count more than once."""
        total, waiting = 0, [self._top]
        while waiting:
            home = Path(f"/proc/{waiting.pop()}")
            total += int((_read(home / "status").partition(f"{field}:".encode())[2].split() or [0])[0])
            with suppress(OSError):
                waiting += [int(pid) for path in home.glob("task/*/children") for pid in _read(path).split()]
        return total * 1024 / 1e6

    def time_fetch(self, version):
        """Return the seconds in all, and those of each stage."""
        done = threading.Event()

        def watch():
            while not done.wait(0.2):
                self.peak = max(self.peak, self.megabytes("VmHWM"))

        threading.Thread(target=watch).start()
        settle()
        began = time.time()
        try:
            self._model.patch(models={"m": {"version": version}})
            patched = time.time()
            self._model.wait_ready()
        finally:
            done.set()
        log = self._ns.kubectl("logs", self._pod["metadata"]["name"], "-c", "agent", "--timestamps", "--tail=9")
        self._model.patch(models={"m": {"version": 1}}).wait_ready()
        self._wait_until_idle()
        listed, _ = _last_line(log, "Downloaded the config of")
        downloaded, match = _last_line(log, f"Downloaded version {version} of m: 2.0 GiB in (.*) s")
        laid_out, _ = _last_line(log, re.escape(f"Laid out m [{version}]"))
        assert began < listed < downloaded < laid_out, log
        return {
            OURS: laid_out - began,
            "  kubectl patch": patched - began,
            "  until it has listed": listed - patched,
            "  until it downloads": downloaded - float(match[1]) - listed,
            DOWNLOAD: float(match[1]),
            "  until it has laid out": laid_out - downloaded,
        }

    def _wait_until_idle(self):
        """Hashing and deleting the files must not slow down rclone's turn."""
        (agent,) = psutil.Process(self._top).children()
        eventually(lambda: agent.cpu_percent(0.3) < 10, "the agent to be idle")


def _last_line(log, pattern):
    *_, match = re.finditer(f"(?m)^.*{pattern}", log)
    return datetime.fromisoformat(match[0].split()[0]).timestamp(), match


def _read(path):
    with suppress(OSError):
        return path.read_bytes()
    return b""


def verdict(figure, most):
    return f"target {most}: {'met' if figure <= most else 'MISSED'}"


def measure(store, agent, version):
    tunings, seconds = {"rclone, tuned": TUNED, "rclone, tuned and lean": LEAN}, defaultdict(list)
    for _ in range(ROUNDS):
        for title, took in agent.time_fetch(version).items():
            seconds[title].append(took)
        for title, flags in tunings.items():
            seconds[title].append(store.time_rclone(version, *flags))
    print(f"\n2 GiB in {FILE_COUNTS[version]} file(s), {ROUNDS} times, {os.cpu_count()} cores")
    print(f"{'':24}{'median':>8}{'least':>8}{'most':>8}")
    for title, each in seconds.items():
        print(f"{title:24}" + "".join(f"{figure:7.2f}s" for figure in (statistics.median(each), min(each), max(each))))
    best = min(statistics.median(seconds[title]) for title in tunings)
    ratio, download = (statistics.median(seconds[title]) / best for title in (OURS, DOWNLOAD))
    print(f"ours takes {ratio:.2f}x the faster rclone's time ({verdict(ratio, TARGET_RATIO)})")
    print(f"the download alone takes {download:.2f}x", flush=True)


def main():
    with ExitStack() as cleanup:
        if not triton_sandbox.is_up():
            cleanup.callback(triton_sandbox.down)
        sandbox = triton_sandbox.up()
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(dir=sandbox.state.folder))
        store = Store(sandbox, Path(folder), cleanup)
        for version, count in {1: 0, **FILE_COUNTS}.items():
            store.upload(version, count)
        ns = Namespace(Cluster(sandbox.env), f"bench-{secrets.token_hex(3)}", None)
        cleanup.callback(ns.close)
        agent = MeasuredAgent(ns, store.credentials)
        for version in FILE_COUNTS:
            measure(store, agent, version)
        time.sleep(2)
        print(f"\nthe agent's memory at most: {agent.peak:.0f} MB ({verdict(agent.peak, TARGET_PEAK_MB)})")
        print(f"and idle afterwards: {agent.megabytes():.0f} MB ({verdict(agent.megabytes(), TARGET_IDLE_MB)})")


if __name__ == "__main__":
    main()
