"""Which revisions are kept, and what is noted about each."""

from collections.abc import Mapping
from dataclasses import dataclass

from triton_operator.api import names
from triton_operator.api.status import Status
from triton_operator.revisions.revision import Revision
from triton_operator.rollout.world import World

LIMIT = 10
LONGEST_CAUSE = 1000


@dataclass(frozen=True)
class Entry:
    revision: Revision
    number: int
    notes: Mapping[str, str]


def updated(world: World, stored: Mapping[str, Entry]) -> dict[str, Entry]:
    """A revision that is rolled out again moves to the top, as a Deployment's does."""
    entries = {}
    top = max((entry.number for entry in stored.values()), default=0)
    for key, revision in world.revisions.items():
        old = stored.get(key)
        notes = _notes(world, revision, old.notes if old else {})
        again = old is not None and _outcome(notes) == "Progressing" != _outcome(old.notes)
        if old is None or (old.number < top and (again or old.revision != revision)):
            top += 1
            entries[key] = Entry(revision, top, notes)
        else:
            entries[key] = Entry(revision, old.number, notes)

    needed = in_use(world.resource.status)
    ranked = sorted(entries, key=lambda key: (key in needed, entries[key].number), reverse=True)
    return {key: entries[key] for key in ranked[: max(LIMIT, len(needed))]}


def in_use(status: Status) -> set[str]:
    state = status.rollout
    candidates = [state.attempt.revision] if state.attempt else []
    return {status.current_revision, *candidates, *(keeping.revision for keeping in state.keeping)}


def _outcome(notes: Mapping[str, str]) -> str:
    return notes.get(names.OUTCOME, "")


def _notes(world: World, revision: Revision, old: Mapping[str, str]) -> Mapping[str, str]:
    if world.attempt and revision is world.candidate:
        if failure := world.attempt.failure:
            return {names.OUTCOME: "Failed", names.CAUSE: failure.message[:LONGEST_CAUSE]}
        if world.advancing:
            return {names.OUTCOME: "Progressing"}
    if revision is world.good:
        return {names.OUTCOME: "Succeeded"}
    return {names.OUTCOME: "Superseded"} if _outcome(old) in ("", "Progressing") else old
