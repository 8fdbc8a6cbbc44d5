"""Which ControllerRevisions are kept, in what order, and with what outcome."""

from collections.abc import Mapping

from triton_operator.api import names
from triton_operator.api.status import Status
from triton_operator.revisions.revision import Revision, StoredRevision
from triton_operator.rollout.state import Rollout

LIMIT = 10
MAX_CAUSE_LENGTH = 1000


def updated(rollout: Rollout) -> dict[str, StoredRevision]:
    """A revision that is rolled out again gets the highest number, as a Deployment's does."""
    stored, history = rollout.observed.revisions, {}
    highest = max((each.number for each in stored.values()), default=0)
    for key, revision in rollout.revisions.items():
        old = stored.get(key)
        annotations = _annotations(rollout, revision, old.annotations if old else {})
        again = old and annotations.get(names.OUTCOME) == "Progressing" != old.annotations.get(names.OUTCOME)
        if old is None or (old.number < highest and (again or old.revision != revision)):
            highest += 1
            history[key] = StoredRevision(revision, highest, annotations)
        else:
            history[key] = StoredRevision(revision, old.number, annotations)

    needed = in_use(rollout.status)
    ranked = sorted(history, key=lambda key: (key in needed, history[key].number), reverse=True)
    return {key: history[key] for key in ranked[: max(LIMIT, len(needed))]}


def in_use(status: Status) -> set[str]:
    state = status.rollout
    candidates = [state.attempt.revision] if state.attempt else []
    return {status.current_revision, *candidates, *(kept.revision for kept in state.keeping)}


def _annotations(rollout: Rollout, revision: Revision, old: Mapping[str, str]) -> Mapping[str, str]:
    if rollout.attempt and revision is rollout.candidate:
        if failure := rollout.attempt.failure:
            return {names.OUTCOME: "Failed", names.CAUSE: failure.message[:MAX_CAUSE_LENGTH]}
        if rollout.advancing:
            return {names.OUTCOME: "Progressing"}
    if revision is rollout.last_good:
        return {names.OUTCOME: "Succeeded"}
    return {names.OUTCOME: "Superseded"} if old.get(names.OUTCOME, "") in ("", "Progressing") else old
