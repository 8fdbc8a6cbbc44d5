"""The agent as its container runs it: the supervisor, the agent with its web server, and the worker."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import urllib3

from tests.agent.pod import TEMPLATE, AgentPod
from tests.stores.servers import loopback
from triton_operator.protocol.agent_status import LISTING_PATH, STATUS_PATH, AgentStatus, ListingResult

# Only the paths and the ports differ from a pod's. Triton's port is one at which nothing answers.
MAIN = f"""
import sys
from triton_operator.api import names
names.DATA, names.MANIFEST, names.PVCS, names.START, names.SECRETS, names.CACHE = sys.argv[1:7]
names.AGENT_PORT, names.GRPC_PORT = map(int, sys.argv[7:])
sys.argv[1:] = ["agent", "--template={TEMPLATE}", "--keep-free-percent=0", *(["--cache"] if names.CACHE else [])]
from triton_operator.__main__ import main
main()
"""


class AgentProcess(AgentPod):
    """An AgentPod whose agent is a process that is started by `prefix`, and is read through its status endpoint."""

    def __init__(self, root, prefix=(), cache=None, **popen):
        self._prefix, self._popen, self.host = prefix, popen, "127.0.0.1"
        super().__init__(root, cache=cache)

    def restart_agent(self):
        self._no_triton = loopback()
        with loopback() as free:
            self.port = free.getsockname()[1]
        arguments = [*vars(self.volumes).values(), self._cache or "", self.port, self._no_triton.getsockname()[1]]
        command = [*self._prefix, sys.executable, "-c", MAIN, *map(str, arguments)]
        self.process = subprocess.Popen(command, start_new_session=True, **self._popen)
        self.agent = self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._no_triton.close()

    def get(self, path):
        return urllib3.request("GET", f"http://{self.host}:{self.port}{path}", retries=False, timeout=60).data

    def tick(self):
        """The agent ticks by itself, and should not spend its time on answering the test."""
        time.sleep(0.05)
        assert self.process.poll() is None

    @property
    def status(self):
        with suppress(urllib3.exceptions.HTTPError):
            return AgentStatus.model_validate_json(self.get(STATUS_PATH))
        return AgentStatus()

    @property
    def fetcher(self):
        body = self.get(LISTING_PATH)
        return SimpleNamespace(listing_result=ListingResult.model_validate_json(body) if body else None)
