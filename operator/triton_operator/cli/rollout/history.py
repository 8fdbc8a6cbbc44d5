"""Reads an InferenceModel's revisions from its ControllerRevisions, and prints them."""

from collections.abc import Iterable
from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli import output
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.cli.output import CommandError
from triton_operator.kube.kinds import CONTROLLER_REVISION
from triton_operator.revisions.revision import FORMAT, Revision, StoredRevision, is_backup
from triton_operator.workloads.ownership import is_owned_by

MAX_NOTE_LENGTH = 100
_COLUMNS = ("REVISION", "ID", "CREATED", "OUTCOME", "MODELS", "NOTE")


@dataclass(frozen=True)
class HistoryEntry:
    """A stored revision, with its number and the outcome of its rollout."""

    number: int
    revision: Revision
    outcome: str
    cause: str
    created: str
    succeeded_as: int = 0  # its number when it last succeeded, whatever became of later rollouts of it

    @property
    def best_outcome(self) -> str:
        """A success still counts when a later rollout of the same revision has ended otherwise."""
        return "Succeeded" if self.succeeded_as and self.outcome != "Progressing" else self.outcome

    def __str__(self) -> str:
        return f"revision {self.number} ({self.revision.id}, {self.revision.summary()})"


async def read_history(connection: Connection, resource: Snapshot) -> list[HistoryEntry]:
    return parse_history(resource, await connection.read_all(CONTROLLER_REVISION, f"{names.NAME}={connection.name}"))


def parse_history(resource: Snapshot, bodies: Iterable[Json]) -> list[HistoryEntry]:
    """Returns the oldest first, and leaves out those of a deleted resource that had the same name."""
    history = []
    for body in bodies:
        metadata = body["metadata"]
        if not is_owned_by(body, resource.metadata.uid):
            continue
        if is_backup(body):
            continue
        if body["data"].get("format") != FORMAT:
            raise CommandError(f"revision {metadata['name']} was written by a newer operator. Upgrade tritonctl.")
        annotations = metadata.get("annotations", {})
        outcome, cause = annotations.get(names.OUTCOME, ""), annotations.get(names.CAUSE, "")
        revision = Revision.model_validate(body["data"])
        number, created = body["revision"], metadata["creationTimestamp"]
        succeeded_as = StoredRevision(revision, number, annotations).succeeded_as
        history.append(HistoryEntry(number, revision, outcome, cause, created, succeeded_as))
    return sorted(history, key=lambda entry: entry.number)


def find_revision(history: Iterable[HistoryEntry], revision_id: str) -> HistoryEntry | None:
    return next((entry for entry in history if entry.revision.id == revision_id), None)


async def print_history(connection: Connection, *, as_json: bool) -> None:
    resource = await connection.read()
    history, last_good = await read_history(connection, resource), resource.status.current_revision
    if as_json:
        output.print_json([entry_as_json(entry, last_good) for entry in history])
    elif history:
        output.print_table([_COLUMNS, *(entry_as_row(entry, last_good) for entry in history)])
    else:
        output.info(f"{resource.name} has no revision yet. See why with `tritonctl wait {resource.name}`.", err=True)


def entry_as_json(entry: HistoryEntry, last_good: str) -> Json:
    return {
        "number": entry.number,
        "id": entry.revision.id,
        "created": entry.created,
        "outcome": entry.best_outcome,
        "lastOutcome": entry.outcome,
        "cause": entry.cause,
        "lastGood": entry.revision.id == last_good,
        "why": entry.revision.why,
        "versions": {model.name: model.versions for model in entry.revision.models},
        "spec": entry.revision.spec,
    }


def entry_as_row(entry: HistoryEntry, last_good: str) -> tuple[str, ...]:
    note = "last good revision" if entry.revision.id == last_good else entry.cause.partition("\n")[0]
    if entry.outcome != entry.best_outcome:
        note = f"a later attempt failed: {note}" if entry.outcome == "Failed" else "a later attempt was superseded"
    note = note if len(note) <= MAX_NOTE_LENGTH else f"{note[: MAX_NOTE_LENGTH - 3]}..."
    return str(entry.number), entry.revision.id, entry.created, entry.best_outcome, entry.revision.summary(), note
