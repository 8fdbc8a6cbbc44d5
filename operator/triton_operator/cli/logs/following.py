"""Follows the logs of a resource's pods, across restarts of containers, new pods and broken connections."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from http import HTTPStatus

from triton_operator.cli import output
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.cli.logs.entries import Entry, EntryBuilder, Line, Origin
from triton_operator.cli.logs.models import ModelNames
from triton_operator.cli.logs.reading import NO_LOG, Selection, log_query
from triton_operator.cli.pods import list_pods
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import INFERENCE_MODEL

POLL_INTERVAL = 1.0
FLUSH_AFTER = 0.3  # An entry is taken to be complete when no line has followed it for this long.
MAX_WAITING_LINES = 10_000


class Follower:
    """Streams every selected container's log into one queue."""

    def __init__(
        self, connection: Connection, selection: Selection, names: ModelNames, read_until: Mapping[Origin, int]
    ) -> None:
        self._connection, self._selection, self._names = connection, selection, names
        self._read_until, self._streams = dict(read_until), dict[Origin, asyncio.Task[None]]()
        self._lines = asyncio.Queue[tuple[Origin, Line]](MAX_WAITING_LINES)
        self._warned: set[Origin | None] = set()

    async def entries(self, resource: Snapshot) -> AsyncGenerator[Entry]:
        """Ends when the resource is deleted."""
        watching, now = asyncio.create_task(self._watch_pods(resource)), asyncio.get_running_loop().time
        pending: dict[Origin, tuple[EntryBuilder, float]] = {}
        try:
            while not watching.done() or pending or not self._lines.empty():
                complete = []
                if received := await self._next_line():
                    origin, line = received
                    builder = pending[origin][0] if origin in pending else EntryBuilder(origin)
                    complete, pending[origin] = [builder.add(line)], (builder, now())
                if self._lines.empty():
                    quiet = [origin for origin, (_, at) in pending.items() if now() >= at + FLUSH_AFTER]
                    complete += [pending.pop(origin)[0].flush() for origin in quiet]
                for entry in complete:
                    if entry and self._selection.has(entry, self._names):
                        yield entry
            watching.result()
        finally:
            tasks = [watching, *self._streams.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _next_line(self) -> tuple[Origin, Line] | None:
        try:
            async with asyncio.timeout(FLUSH_AFTER / 3):
                return await self._lines.get()
        except TimeoutError:
            return None

    async def _watch_pods(self, resource: Snapshot) -> None:
        """A stream ends with its container, so each poll starts those that are missing."""
        while True:
            try:
                body = await self._connection.get(INFERENCE_MODEL, resource.name)
                if body is None or body["metadata"]["uid"] != resource.metadata.uid:
                    return
                self._names.known.update(body["spec"]["models"])
                origins = list(self._selection.sources(await list_pods(self._connection, Snapshot(body))))
            except ApiError as error:
                if not error.is_transient:
                    raise
                self._warn(None, self._connection.explain(error))
            else:
                self._warned.discard(None)
                for origin in [origin for origin, task in self._streams.items() if task.done()]:
                    self._streams.pop(origin).result()
                for origin in set(origins) - self._streams.keys():
                    self._streams[origin] = asyncio.create_task(self._stream(origin))
            await asyncio.sleep(POLL_INTERVAL)

    async def _stream(self, origin: Origin) -> None:
        connection, after = self._connection, self._read_until.get(origin, 0)
        query = log_query(origin, max(after / 1e9, self._selection.since)) | {"follow": True}
        try:
            async for text in connection.client.log_lines(connection.namespace, origin.pod, query):
                if (line := Line.parse(text)) and line.nanoseconds > after:
                    self._read_until[origin] = max(line.nanoseconds, self._read_until.get(origin, 0))
                    await self._lines.put((origin, line))
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                raise
            if error.status not in (*NO_LOG, HTTPStatus.UNAUTHORIZED):
                self._warn(origin, f"the log of {origin.pod}/{origin.container} cannot be read: {error}.")

    def _warn(self, about: Origin | None, text: str) -> None:
        if about not in self._warned:
            self._warned.add(about)
            output.warning(f"{text} Trying again.")
