"""Reads what the containers have logged so far."""

import asyncio
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

from triton_operator.api.base import Json, timestamp
from triton_operator.cli.connection import Connection
from triton_operator.cli.logs.entries import MAX_LINES, Entry, Line, Origin, entries_of
from triton_operator.cli.logs.models import ModelNames
from triton_operator.kube.client import ApiError
from triton_operator.protocol.kept_logs import KeptLogs

MAX_READS_AT_ONCE = 8
NO_LOG = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND)  # The container has not started, or the pod has gone.


@dataclass(frozen=True)
class Selection:
    """The entries to show. An empty set means all."""

    models: frozenset[str]
    pods: frozenset[str]
    containers: tuple[str, ...]
    since: float
    tail: int | None
    until: float = math.inf

    def has_pod(self, name: str) -> bool:
        return not self.pods or name in self.pods

    def has(self, entry: Entry, names: ModelNames) -> bool:
        is_about_a_model = not self.models or not self.models.isdisjoint(names.found_in(entry.message))
        return self.since <= entry.time <= self.until and is_about_a_model

    def sources(self, pods: Iterable[Json]) -> Iterator[Origin]:
        for pod in pods:
            if self.has_pod(name := pod["metadata"]["name"]):
                yield from (Origin(name, container) for container in containers_of(pod) if container in self.containers)


@dataclass
class Backlog:
    """The selected entries in the order of their times."""

    entries: list[Entry] = field(default_factory=list)
    read_until: dict[Origin, int] = field(default_factory=dict)  # the time of each log's last line, in nanoseconds
    errors: list[str] = field(default_factory=list)


def containers_of(pod: Json) -> list[str]:
    return [each["name"] for kind in ("initContainers", "containers") for each in pod["spec"].get(kind, [])]


def log_query(origin: Origin, since: float) -> Json:
    since_time = timestamp(math.floor(since), "seconds") if since else None
    return {"container": origin.container, "previous": origin.previous, "sinceTime": since_time}


async def read_backlog(
    connection: Connection, pods: Sequence[Json], selection: Selection, names: ModelNames, kept: KeptLogs
) -> Backlog:
    backlog, limit = Backlog(), asyncio.Semaphore(MAX_READS_AT_ONCE)
    # Where entries are filtered, there is no telling how many lines have the last ones.
    is_filtered = selection.models or selection.until < math.inf
    tail_lines = None if selection.tail is None or is_filtered else 2 * selection.tail + MAX_LINES

    async def read(origin: Origin) -> list[Line]:
        query, lines = log_query(origin, selection.since) | {"tailLines": tail_lines}, list[Line]()
        try:
            async for text in connection.client.log_lines(connection.namespace, origin.pod, query):
                lines += filter(None, [Line.parse(text)])
        except ApiError as error:
            if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
            if error.status not in NO_LOG and not origin.previous:
                backlog.errors.append(f"the log of {origin.pod}/{origin.container} cannot be read: {error}")
        return lines

    async def read_container(origin: Origin, *, exists: bool) -> None:
        async with limit:
            runs = [(run, await read(run)) for run in (origin, origin._replace(previous=True)) if exists]
        backlog.read_until[origin] = max((line.nanoseconds for _, lines in runs for line in lines), default=0)
        for run, lines in _without_repeats([*runs, *_kept_runs(kept, origin)]):
            backlog.entries += (entry for entry in entries_of(run, lines) if selection.has(entry, names))

    live = list(selection.sources(pods))
    of_kept = (Origin(kept.pod, each) for each in selection.containers if kept.pod and selection.has_pod(kept.pod))
    await asyncio.gather(*(read_container(each, exists=each in live) for each in dict.fromkeys([*live, *of_kept])))
    backlog.entries.sort(key=lambda entry: entry.time)
    if selection.tail is not None:
        del backlog.entries[: max(len(backlog.entries) - selection.tail, 0)]
    return backlog


def _kept_runs(kept: KeptLogs, origin: Origin) -> Iterator[tuple[Origin, list[Line]]]:
    for log in sorted(kept.logs, key=lambda log: log.previous):
        if (kept.pod, log.container) == (origin.pod, origin.container):
            yield origin._replace(previous=log.previous, kept=True), list(filter(None, map(Line.parse, log.lines)))


def _without_repeats(runs: Iterable[tuple[Origin, list[Line]]]) -> Iterator[tuple[Origin, list[Line]]]:
    """The latest run comes first. While a container waits to restart, its present log is its previous one too."""
    earliest = math.inf
    for origin, lines in runs:
        yield origin, [line for line in lines if line.nanoseconds < earliest]
        earliest = min([earliest, *(line.nanoseconds for line in lines)])
