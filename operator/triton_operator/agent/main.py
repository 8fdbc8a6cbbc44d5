"""The agent's entry point. It restarts inside its container, because a dead sidecar makes the whole pod unready."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

log = logging.getLogger(__name__)

MIN_RESTART_INTERVAL = 1.0


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """An error in any thread ends the process, so that it is started again whole."""
    try:
        work()
    except BaseException:
        log.exception("The agent failed")
    os._exit(1)


def supervise(work: Callable[[], None]) -> NoReturn:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # When process 1 exits, the kernel kills its children.
    while True:
        started = time.monotonic()
        if (child := os.fork()) == 0:
            _exit_after(work)
        while (ended := os.wait())[0] != child:
            pass  # This reaps a worker process that an earlier child left behind.
        log.warning("The agent exited with code %d; starting it again", os.waitstatus_to_exitcode(ended[1]))
        time.sleep(max(0, started + MIN_RESTART_INTERVAL - time.monotonic()))


def work(
    template: str, drain: float, storage_bytes: int | None, keep_free: float, has_cache: bool, cache_bytes: int | None
) -> None:
    # These are imported here to keep the supervisor small, and because gRPC does not survive a fork.
    from triton_operator.agent.cache_folder import CacheFolder
    from triton_operator.agent.disk import DiskBudget
    from triton_operator.agent.loop import Agent, AgentVolumes
    from triton_operator.agent.ordered_start import OrderedStart
    from triton_operator.agent.watchdog import Watchdog
    from triton_operator.agent.web import StatusServer
    from triton_operator.api import names
    from triton_operator.triton.health import HealthClient
    from triton_operator.workloads.start_script import POD_IP_VARIABLE

    os.umask(0o022)  # Triton may run as another user, and the container runtime decides the default.
    disk = DiskBudget(AgentVolumes.data, storage_bytes, keep_free)
    cache = CacheFolder(Path(names.CACHE), cache_bytes, disk) if has_cache else None
    agent = Agent(template, AgentVolumes(), disk, cache, os.environ.get(POD_IP_VARIABLE, ""))
    triton = HealthClient(f"127.0.0.1:{names.GRPC_PORT}", lambda: agent.reader.control_key)
    server, start = StatusServer(names.AGENT_PORT, agent, triton), OrderedStart(agent.state_file, agent.script, triton)
    for loop in (server.serve_forever, start.run, Watchdog(agent, triton, drain).run):
        threading.Thread(target=_exit_after, args=[loop], daemon=True).start()
    agent.run()
