"""A resource's revisions, read from its ControllerRevisions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli.cluster.snapshot import CommandError, Snapshot
from triton_operator.revisions.revision import FORMAT, Revision

LONGEST_NOTE = 100


@dataclass(frozen=True)
class Entry:
    number: int
    revision: Revision
    outcome: str
    cause: str
    created: str

    def __str__(self) -> str:
        return f"revision {self.number} ({self.revision.id}, {self.revision.summary()})"


def entries(now: Snapshot, bodies: Iterable[Json]) -> list[Entry]:
    """Oldest first, and without those of a deleted namesake."""
    found = []
    for body in bodies:
        metadata = body["metadata"]
        if not any(owner["uid"] == now.metadata.uid for owner in metadata.get("ownerReferences", [])):
            continue
        if body["data"].get("format") != FORMAT:
            raise CommandError(f"revision {metadata['name']} is from a newer operator. Upgrade tritonctl.")
        notes = metadata.get("annotations", {})
        outcome, cause = notes.get(names.OUTCOME, ""), notes.get(names.CAUSE, "")
        revision = Revision.model_validate(body["data"])
        found.append(Entry(body["revision"], revision, outcome, cause, metadata["creationTimestamp"]))
    return sorted(found, key=lambda entry: entry.number)


def by_id(history: Iterable[Entry], revision: str) -> Entry | None:
    return next((entry for entry in history if entry.revision.id == revision), None)


def as_json(now: Snapshot, history: Sequence[Entry]) -> list[Json]:
    return [
        {
            "number": entry.number,
            "id": entry.revision.id,
            "created": entry.created,
            "outcome": entry.outcome,
            "cause": entry.cause,
            "lastGood": entry.revision.id == now.status.current_revision,
            "why": entry.revision.why,
            "versions": {model.name: model.versions for model in entry.revision.models},
            "spec": entry.revision.spec,
        }
        for entry in history
    ]


def as_rows(now: Snapshot, history: Sequence[Entry]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("REVISION", "ID", "CREATED", "OUTCOME", "MODELS", "NOTE")]
    for entry in history:
        revision = entry.revision
        note = "last good" if revision.id == now.status.current_revision else entry.cause.partition("\n")[0]
        note = note if len(note) <= LONGEST_NOTE else f"{note[: LONGEST_NOTE - 3]}..."
        rows.append((str(entry.number), revision.id, entry.created, entry.outcome, revision.summary(), note))
    return rows
