"""Polls an InferenceModel until it is ready or has failed.

Polling is enough: both outcomes last, so no poll can miss one. Unlike a watch, it has nothing to resume after
a broken connection, and a CI job needs permission only to get the one resource.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from rich.console import Console
from rich.text import Text

from triton_operator.api import names
from triton_operator.api.status import Phase
from triton_operator.cli import output
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.documents.diagnostics import printable
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import INFERENCE_MODEL

POLL_INTERVAL = 0.5
_UNMANAGED = ("NameTaken", "Unreadable")  # With these reasons, the operator acts on no annotation.


@dataclass(frozen=True)
class WaitState:
    """Whether the wait is over, and the reason and message to print."""

    outcome: Literal["waiting", "ready", "failed"]
    reason: str
    message: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


async def poll(connection: Connection, timeout_seconds: float | None, *, err: bool) -> tuple[Snapshot, WaitState]:
    """Returns the last snapshot and its state, which is still "waiting" after a timeout.

    The first read is not retried: a cluster that does not answer it is more likely the wrong one than a restarting one.
    """
    resource = await connection.read()
    uid = resource.metadata.uid
    state = evaluate(resource, uid)
    with _progress_display(err=err) as show, suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            while state.outcome == "waiting":
                show(str(state), resource)
                await asyncio.sleep(POLL_INTERVAL)
                try:
                    body = await connection.get(INFERENCE_MODEL, connection.name)
                except ApiError as error:
                    if not error.is_transient:
                        raise
                    state = WaitState("waiting", "Reconnecting", connection.explain(error))
                else:
                    latest = Snapshot(body) if body else None
                    resource, state = latest or resource, evaluate(latest, uid)
    return resource, state


def evaluate(resource: Snapshot | None, uid: str) -> WaitState:
    """`uid` is the one that the wait began with. A new resource of the same name means that it was deleted."""
    if resource is None or resource.metadata.uid != uid or "deletionTimestamp" in resource.body["metadata"]:
        return WaitState("failed", "Deleted", "It was deleted before it was ready.")
    status = resource.status
    ready = status.condition("Ready")
    if ready is None or not resource.is_observed:
        message = f"The operator has not seen the latest spec (generation {resource.metadata.generation}) yet."
        return WaitState("waiting", "Pending", message)
    if is_refresh_pending(resource) and not status.is_true("Reconciling"):
        cause = "spec.suspend is true" if resource.is_suspended else "it has not ended yet"
        return WaitState("waiting", "Pending", f"A refresh was requested, but {cause}.")
    if status.is_true("Ready"):
        return WaitState("ready", "Ready", ready.message)
    if not status.is_true("Stalled"):
        return WaitState("waiting", "Paused" if status.is_true("Paused") else ready.reason, ready.message)
    if _is_retry_pending(resource, ready.reason):
        cause = "spec.suspend is true" if resource.is_suspended else "the operator has not seen it yet"
        return WaitState("waiting", "Pending", f"A retry was requested, but {cause}.")
    return WaitState("failed", ready.reason, ready.message)


def is_refresh_pending(resource: Snapshot) -> bool:
    is_new = resource.metadata.annotations.get(names.REFRESH, "") not in ("", resource.status.rollout.refreshed)
    return is_new and not is_unmanaged(resource)


def is_unmanaged(resource: Snapshot) -> bool:
    return getattr(resource.status.condition("Stalled"), "reason", "") in _UNMANAGED


def _is_retry_pending(resource: Snapshot, stalled_reason: str) -> bool:
    """An annotation makes no new generation, so only `retried` distinguishes the old failure from a new one."""
    rollout, request = resource.status.rollout, resource.metadata.annotations.get(names.RETRY, "")
    attempt = rollout.attempt
    if not (attempt and attempt.phase is Phase.FAILED and attempt.failure and attempt.failure.reason == stalled_reason):
        return False
    return request != rollout.retried and names.names_revision(request, attempt.revision)


@contextmanager
def _progress_display(*, err: bool) -> Iterator[Callable[[str, Snapshot], None]]:
    """Yields a function that prints a line if it is new. A terminal also gets a spinner with the pod count."""
    console = Console(stderr=err, markup=False, emoji=False, highlight=False, soft_wrap=True)
    spinner = console.status("") if (sys.stderr if err else sys.stdout).isatty() else None
    last_line = ""

    def show(line: str, resource: Snapshot) -> None:
        nonlocal last_line
        if spinner:
            summary = resource.status.summary
            caption = f"{resource.name}: {summary.pods} pods ready  {summary.models}" if summary else resource.name
            spinner.update(Text(printable(caption)))
            spinner.start()
        if line != last_line:
            console.print(Text(output.escape(line)))
        last_line = line

    try:
        yield show
    finally:
        if spinner:
            spinner.stop()
