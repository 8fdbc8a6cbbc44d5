"""Finds the pods and the time that `tritonctl logs` is asked about, and prints their entries."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import Json, timestamp
from triton_operator.api.status import FailedRollout
from triton_operator.cli import output
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.cli.logs.following import Follower
from triton_operator.cli.logs.models import ModelNames
from triton_operator.cli.logs.printing import Printer
from triton_operator.cli.logs.reading import Selection, containers_of, read_backlog
from triton_operator.cli.output import CommandError
from triton_operator.cli.pods import list_pods
from triton_operator.cli.rollout.history import parse_history
from triton_operator.kube.kinds import CONTROLLER_REVISION
from triton_operator.protocol.kept_logs import KeptLogs

GRACE = 1.0  # seconds after a rollback, for a log that is written late or a node whose clock is ahead


async def show_logs(
    connection: Connection, selection: Selection, printer: Printer, *, failed: bool, follow: bool
) -> None:
    resource = await connection.read()
    revisions = await connection.read_all(CONTROLLER_REVISION, f"{names.NAME}={resource.name}")
    models = ModelNames(resource.spec["models"], (each.revision for each in parse_history(resource, revisions)))
    pods, kept = await list_pods(connection, resource), KeptLogs()
    _check(resource.name, "model", selection.models, models.known)
    containers = {names.TRITON, names.AGENT, *(name for pod in pods for name in containers_of(pod))}
    _check(resource.name, "container", selection.containers, containers)
    if failed:
        failure, existing = _last_failure(resource), _names_of(pods)
        involved = {*failure.pods, *(name for name in existing if name in failure.message)}
        _check("the failed rollout", "pod", selection.pods, involved)
        pods = [pod for pod in pods if pod["metadata"]["name"] in involved]
        kept, selection = _kept_logs(resource, failure, revisions), _during(failure, selection)
        _introduce(failure, [name for name in failure.pods if name not in existing and selection.has_pod(name)], kept)
    else:
        _check(resource.name, "pod", selection.pods, _names_of(pods))

    backlog = await read_backlog(connection, pods, selection, models, kept)
    for entry in backlog.entries:
        printer.print(entry, models)
    if follow:
        async with aclosing(Follower(connection, selection, models, backlog.read_until).entries(resource)) as entries:
            async for entry in entries:
                printer.print(entry, models)
        output.info(f"{resource.name} was deleted.", err=True)
    elif backlog.errors:
        raise CommandError("\n".join([*backlog.errors, "Check that the pod's node is ready."]))
    elif not backlog.entries and selection.tail != 0:
        lacks_pods = f"{resource.name} has no pod. See why with `tritonctl status {resource.name}`."
        output.info("No entry matches." if pods or failed else lacks_pods, err=True)


def _names_of(pods: Iterable[Json]) -> list[str]:
    return [pod["metadata"]["name"] for pod in pods]


def _check(owner: str, noun: str, asked: Iterable[str], known: Collection[str]) -> None:
    if unknown := sorted(set(asked) - set(known)):
        raise CommandError(f"{owner} has no {noun} {unknown[0]}. It has: {', '.join(sorted(known)) or 'none'}.")


def _last_failure(resource: Snapshot) -> FailedRollout:
    state = resource.status.rollout
    if state.last_failure:
        return state.last_failure
    if (attempt := state.attempt) and attempt.failure:  # It is from an older operator, or from a restore.
        return FailedRollout(**attempt.failure.model_dump(), revision=attempt.revision, started_at=attempt.started_at)
    raise CommandError(f"{resource.name} has no record of a failed rollout. Leave out --failed to see all entries.")


def _during(failure: FailedRollout, selection: Selection) -> Selection:
    until = failure.ended_at + GRACE if failure.ended_at else selection.until
    return replace(selection, since=max(selection.since, failure.started_at or 0), until=until)


def _kept_logs(resource: Snapshot, failure: FailedRollout, revisions: Iterable[Json]) -> KeptLogs:
    for body in revisions:
        if body["metadata"]["name"] == names.controller_revision(resource.name, failure.revision):
            with suppress(KeyError, ValidationError):
                return KeptLogs.model_validate_json(body["metadata"]["annotations"][names.LOGS])
    return KeptLogs()


def _introduce(failure: FailedRollout, gone: Sequence[str], kept: KeptLogs) -> None:
    when = f", which began at {timestamp(failure.started_at, 'seconds')}," if failure.started_at else ""
    what = f"The rollout of revision {failure.revision}{when} failed with {failure.reason}"
    output.info(f"{what}: {failure.message}", err=True)
    for pod in gone:
        has_copy = pod == kept.pod and kept.logs
        what = "What follows is the end of its logs, which the operator kept" if has_copy else "Its logs were not kept"
        output.info(f"Pod {pod} is gone. {what}.", err=True)
