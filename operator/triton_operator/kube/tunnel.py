"""A pod's port on the loopback address, through the API server, as with `kubectl port-forward`.

Each connection gets a WebSocket. A message starts with its channel, 0 for data and 1 for errors, and the first
that the kubelet sends on each channel only repeats the port.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import aiohttp

Dial = Callable[[], Awaitable[aiohttp.ClientWebSocketResponse]]

PROTOCOL = "v4.channel.k8s.io"
_DATA = b"\0"


@asynccontextmanager
async def tunnel(dial: Dial) -> AsyncIterator[str]:
    """Yields the local address. The first WebSocket is opened at once, so that its error is raised here."""
    spare, tasks = [await dial()], set[asyncio.Task[None]]()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(Exception):  # the client sees its connection end, and says so
            async with spare.pop() if spare else await dial() as socket:
                upward = asyncio.create_task(_up(reader, socket))
                try:
                    await _down(socket, writer)
                finally:
                    upward.cancel()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.add(task := asyncio.create_task(serve(reader, writer)))
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    listener = await asyncio.start_server(accept, "127.0.0.1", 0)
    try:
        yield f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    finally:
        listener.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, *(socket.close() for socket in spare), return_exceptions=True)


async def _up(reader: asyncio.StreamReader, socket: aiohttp.ClientWebSocketResponse) -> None:
    with suppress(ConnectionError):
        while data := await reader.read(2**16):
            await socket.send_bytes(_DATA + data)
    await socket.close()


async def _down(socket: aiohttp.ClientWebSocketResponse, writer: asyncio.StreamWriter) -> None:
    greeted = set()
    async for message in socket:
        channel, data = message.data[:1], message.data[1:]
        if channel not in greeted:
            greeted.add(channel)
            data = data[2:]
        if data and channel != _DATA:
            return
        writer.write(data)
        await writer.drain()
