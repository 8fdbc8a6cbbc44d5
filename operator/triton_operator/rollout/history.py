"""Which ControllerRevisions are kept, in what order, and with what outcome."""

from collections.abc import Mapping

from triton_operator.api import names
from triton_operator.api.status import Status
from triton_operator.revisions.revision import Revision, StoredRevision, without_restarts
from triton_operator.rollout.state import Rollout

LIMIT = 10
MAX_CAUSE_LENGTH = 1000


def updated(rollout: Rollout) -> dict[str, StoredRevision]:
    """A revision that is rolled out again gets the highest number, as a Deployment's does."""
    stored, history = rollout.observed.revisions, {}
    last_failure = rollout.status.rollout.last_failure
    highest = max((each.number for each in stored.values()), default=0)
    others = (each for each in stored.values() if each.revision is not rollout.candidate)
    latest_success = max((each.succeeded_as for each in others), default=0)
    for key, revision in rollout.revisions.items():
        old = stored.get(key)
        annotations = _annotations(rollout, revision, old.annotations if old else {})
        annotations = {name: each for name, each in annotations.items() if name not in (names.SUCCEEDED_AS, names.LOGS)}
        if old and names.LOGS in old.annotations and last_failure and last_failure.revision == key:
            annotations[names.LOGS] = old.annotations[names.LOGS]
        if old and (number := _earlier_success(old, annotations)):
            annotations[names.SUCCEEDED_AS] = str(number)
        again = old and annotations.get(names.OUTCOME) == "Progressing" != old.annotations.get(names.OUTCOME)
        # Revisions that are restored late can have higher numbers than one that has succeeded meanwhile.
        is_outranked = old and revision is rollout.last_good and 0 < old.succeeded_as < latest_success
        if old is None or (old.number < highest and (again or is_outranked or old.revision != revision)):
            highest += 1
            history[key] = StoredRevision(revision, highest, annotations)
        else:
            history[key] = StoredRevision(revision, old.number, annotations)

    if len(history) <= LIMIT:
        return history
    # However many rollouts fail, and however many restarts there are, the way back stays open.
    good = sorted((key for key in history if history[key].succeeded_as), key=lambda key: -history[key].succeeded_as)
    distinct = without_restarts(history[key].revision for key in good)
    needed = in_use(rollout.status).union(
        each.id for each in distinct[: 1 + max(rollout.spec.rollout.rollback_window, 1)]
    )
    ranked = sorted(history, key=lambda key: (key in needed, history[key].number), reverse=True)
    return {key: history[key] for key in ranked[: max(LIMIT, len(needed))]}


def _earlier_success(old: StoredRevision, annotations: Mapping[str, str]) -> int:
    """A revision that is rolled out again stays good, whatever becomes of that attempt."""
    outcome = annotations.get(names.OUTCOME)
    is_repeated = outcome == "Progressing" or names.SUCCEEDED_AS in old.annotations
    return old.succeeded_as if is_repeated and outcome != "Succeeded" else 0


def in_use(status: Status) -> set[str]:
    state = status.rollout
    candidates = [state.attempt.revision] if state.attempt else []
    return {status.current_revision, *candidates, *(kept.revision for kept in state.keeping)}


def _annotations(rollout: Rollout, revision: Revision, old: Mapping[str, str]) -> Mapping[str, str]:
    if rollout.attempt and revision is rollout.candidate:
        if failure := rollout.attempt.failure:
            return {
                names.OUTCOME: "Failed",
                names.REASON: failure.reason,
                names.CAUSE: failure.message[:MAX_CAUSE_LENGTH],
            }
        if rollout.advancing:
            return {names.OUTCOME: "Progressing"}
    # One that was only recovered keeps its rank, since a later good revision may yet be restored.
    if revision is rollout.last_good and not (rollout.status.rollout.recovered and old):
        return {names.OUTCOME: "Succeeded"}
    return {names.OUTCOME: "Superseded"} if old.get(names.OUTCOME, "") in ("", "Progressing") else old
