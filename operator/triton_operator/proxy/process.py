"""What the processes of the activator and of a shadow proxy have in common."""

import asyncio
import gc
import resource
import signal
from collections.abc import Awaitable, Callable

from aiohttp import web

GRACE = 3600.0  # for the open calls of a port that closes; when the pod stops, the kubelet's limit comes first


def run_until_signalled(serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """`serve` gets an event that SIGTERM and SIGINT set."""

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await serve(stop)

    _, highest = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest, highest))
    gc.freeze()
    asyncio.run(main())


async def empty_page(_: web.Request) -> web.Response:
    """For a Service's metrics port. A server's metrics, if they were passed on, would be counted twice."""
    response = web.Response(text="")
    response.force_close()  # A scraper that stayed connected would never see the pods' metrics.
    return response
