"""The agent's process. It restarts inside its container, since a dead sidecar makes the whole pod unready."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn

log = logging.getLogger(__name__)

SHORTEST_LIFE = 1.0


def supervise(work: Callable[[], None]) -> NoReturn:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # as process 1, it takes its child with it
    while True:
        started = time.monotonic()
        if (child := os.fork()) == 0:
            try:
                work()
            except BaseException:
                log.exception("The agent failed")
            os._exit(1)
        while (ended := os.wait())[0] != child:
            pass  # a worker that an earlier child left behind
        status = ended[1]
        log.warning("The agent ended with code %d; starting it again", os.waitstatus_to_exitcode(status))
        time.sleep(max(0, started + SHORTEST_LIFE - time.monotonic()))


def work(template: str, drain: float, storage_bytes: int | None, keep_free: float) -> None:
    # Imported here to keep the supervisor small, and because gRPC does not survive a fork.
    from triton_operator.agent.loop import Agent, Folders
    from triton_operator.agent.room import Room
    from triton_operator.agent.web import Web
    from triton_operator.api import names
    from triton_operator.triton.health import HealthClient

    agent = Agent(template, Folders(), Room(Folders().data, storage_bytes, keep_free), drain)
    web = Web(names.AGENT_PORT, agent, HealthClient(f"127.0.0.1:{names.GRPC_PORT}"))
    threading.Thread(target=web.serve_forever, daemon=True).start()
    agent.run()
