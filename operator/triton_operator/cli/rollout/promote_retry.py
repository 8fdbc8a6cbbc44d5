"""Requests a promotion or a retry by setting an annotation.

The operator silently ignores a request that would have no effect, so these commands check first and say why.
"""

import secrets
from collections.abc import Sequence

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.status import Attempt, Phase
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.cli.output import CommandError
from triton_operator.cli.rollout.history import HistoryEntry, find_revision, read_history
from triton_operator.kube.kinds import INFERENCE_MODEL


async def request_promotion(connection: Connection, resource: Snapshot, *, full: bool = False) -> tuple[Json, str]:
    attempt = attempt_to_promote(resource, await read_history(connection, resource))
    body = await annotate(connection, resource, names.PROMOTE_FULL if full else names.PROMOTE, _new_value(attempt))
    past = "all remaining steps" if full else f"step {attempt.step + 1}"
    if _awaits_shadow_trial(resource, attempt):
        past = "its shadow trial" + " and all steps" * full
    return body, f"{resource.name}: promoting revision {attempt.revision} past {past}."


async def request_retry(connection: Connection, resource: Snapshot) -> tuple[Json, str]:
    attempt = attempt_to_retry(resource)
    body = await annotate(connection, resource, names.RETRY, _new_value(attempt))
    return body, f"{resource.name}: retrying revision {attempt.revision}."


def _awaits_shadow_trial(resource: Snapshot, attempt: Attempt) -> bool:
    is_before = attempt.phase is Phase.TRYING and attempt.in_place and "shadow" in resource.spec.get("rollout", {})
    return attempt.phase is Phase.SHADOWING or is_before


def _new_value(attempt: Attempt) -> str:
    """The operator acts once on each new value."""
    return f"{attempt.revision}@{secrets.token_hex(4)}"


async def annotate(connection: Connection, resource: Snapshot, key: str, value: str) -> Json:
    metadata = {
        "name": connection.name,
        "namespace": connection.namespace,
        "resourceVersion": resource.metadata.resource_version,
        "annotations": {key: value},
    }
    return await connection.client.patch(INFERENCE_MODEL, {"metadata": metadata})


def attempt_to_promote(resource: Snapshot, history: Sequence[HistoryEntry]) -> Attempt:
    name, attempt = resource.name, _current_attempt(resource)
    nothing = f"{name} has nothing to promote"
    if attempt is None or attempt.phase is Phase.ROLLING_BACK:
        raise CommandError(f"{nothing}: no rollout is under way. See `tritonctl rollout history {name}`.")
    if attempt.phase is Phase.FAILED:
        raise CommandError(
            f"{nothing}: revision {attempt.revision} failed. See why with `tritonctl status {name}`, "
            f"then change the spec or run `tritonctl rollout retry {name}`."
        )
    if attempt.phase is Phase.SHADOWING:
        return attempt
    candidate = find_revision(history, attempt.revision)
    last_good = find_revision(history, resource.status.current_revision)
    if candidate is None or not attempt.resolved:
        raise CommandError(f"{nothing} yet: revision {attempt.revision} is still being prepared. Try again shortly.")
    if last_good is None or candidate.revision.template.id != last_good.revision.template.id:
        raise CommandError(
            f"{nothing}: revision {attempt.revision} is rolled out with new pods, because {candidate.revision.why}, "
            f"and only an in-place rollout has steps. Follow it with `tritonctl wait {name}`."
        )
    if attempt.step >= resource.step_count:
        raise CommandError(f"{nothing}: the rollout is past its last step. Follow it with `tritonctl wait {name}`.")
    return attempt


def attempt_to_retry(resource: Snapshot) -> Attempt:
    """An attempt that is still rolling back can be retried too: the operator starts it again afterwards."""
    attempt = _current_attempt(resource)
    if attempt and attempt.failure:
        return attempt
    nothing = f"{resource.name} has nothing to retry: no rollout has failed."
    if stalled := resource.status.condition("Stalled"):
        raise CommandError(f"{nothing} The operator continues by itself once this is fixed: {stalled.message}")
    raise CommandError(f"{nothing} See its state with `tritonctl status {resource.name}`.")


def check_is_managed(resource: Snapshot) -> None:
    if resource.is_suspended:
        raise CommandError(f"{resource.name} is suspended, so nothing would happen. Set spec.suspend to false.")
    if not resource.is_observed:
        raise CommandError(
            f"the operator has not seen generation {resource.metadata.generation} of {resource.name} yet. "
            "Try again shortly. If this lasts, check that the operator is running."
        )


def _current_attempt(resource: Snapshot) -> Attempt | None:
    """Returns the attempt to roll out the current spec, if there is one."""
    check_is_managed(resource)
    attempt = resource.status.rollout.attempt
    return attempt if attempt and attempt.revision == resource.status.update_revision else None
