"""Has the operator list a resource's sources again, and reports what it found."""

import asyncio
import secrets
from contextlib import suppress

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import Spec
from triton_operator.api.status import Phase
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.cli.output import CommandError
from triton_operator.cli.rollout.promote_retry import annotate, check_is_managed
from triton_operator.cli.wait.poll import POLL_INTERVAL, is_refresh_pending, is_unmanaged

ANSWER_TIMEOUT = 30.0


async def request_refresh(connection: Connection, resource: Snapshot) -> tuple[Json, str]:
    name, attempt = resource.name, resource.status.rollout.attempt
    check_is_managed(resource)
    if not Spec.model_validate(resource.spec, extra="ignore").uris():
        raise CommandError(f"{name} has nothing to refresh: all its files are inline. Change the spec instead.")
    latest = Snapshot(await annotate(connection, resource, names.REFRESH, secrets.token_hex(4)))
    follow = f"Follow that with `tritonctl wait {name}`."
    if attempt and attempt.phase is not Phase.FAILED:
        return latest.body, f"{name}: its sources are listed again once the present rollout has ended. {follow}"
    with suppress(TimeoutError):
        async with asyncio.timeout(ANSWER_TIMEOUT):
            while is_refresh_pending(latest):
                await asyncio.sleep(POLL_INTERVAL)
                latest = await connection.read()
    if is_refresh_pending(latest):
        return latest.body, f"{name}: the refresh was requested, and has not ended yet. {follow}"
    return latest.body, describe_refresh(resource, latest)


def describe_refresh(before: Snapshot, after: Snapshot) -> str:
    name, revision = after.name, after.status.update_revision
    if is_unmanaged(after) and (stalled := after.status.condition("Stalled")):
        raise CommandError(f"{name} cannot be refreshed until this is fixed: {stalled.message}")
    if failure := after.status.rollout.refresh_failure:
        raise CommandError(f"{name} cannot be refreshed: {failure.message}")
    if revision != before.status.update_revision:
        return f"{name}: its sources have changed, and it goes to revision {revision}. Run `tritonctl wait {name}`."
    retry = f" To try them again, run `tritonctl rollout retry {name}`." if after.status.rollout.attempt else ""
    return f"{name}: nothing has changed in its sources.{retry}"
