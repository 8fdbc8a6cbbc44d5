"""The agent's entry point. It restarts inside its container, because a dead sidecar makes the whole pod unready."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn

log = logging.getLogger(__name__)

MIN_RESTART_INTERVAL = 1.0


def supervise(work: Callable[[], None]) -> NoReturn:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # When process 1 exits, the kernel kills its children.
    while True:
        started = time.monotonic()
        if (child := os.fork()) == 0:
            try:
                work()
            except BaseException:
                log.exception("The agent failed")
            os._exit(1)
        while (ended := os.wait())[0] != child:
            pass  # This reaps a worker process that an earlier child left behind.
        log.warning("The agent exited with code %d; starting it again", os.waitstatus_to_exitcode(ended[1]))
        time.sleep(max(0, started + MIN_RESTART_INTERVAL - time.monotonic()))


def work(template: str, drain: float, storage_bytes: int | None, keep_free: float) -> None:
    # These are imported here to keep the supervisor small, and because gRPC does not survive a fork.
    from triton_operator.agent.disk import DiskBudget
    from triton_operator.agent.loop import Agent, AgentVolumes
    from triton_operator.agent.web import StatusServer
    from triton_operator.api import names
    from triton_operator.triton.health import HealthClient

    agent = Agent(template, AgentVolumes(), DiskBudget(AgentVolumes.data, storage_bytes, keep_free), drain)
    server = StatusServer(names.AGENT_PORT, agent, HealthClient(f"127.0.0.1:{names.GRPC_PORT}"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    agent.run()
