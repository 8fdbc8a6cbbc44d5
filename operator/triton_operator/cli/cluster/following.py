"""Follow a resource until it is ready or has failed.

It polls. Both ends are lasting states, so no poll can miss one; a broken connection needs no resuming; and a
CI job needs only the right to get the one resource.
"""

import asyncio
from collections.abc import Callable

from triton_operator.cli.cluster.progress import Progress, judge
from triton_operator.cli.cluster.remote import Remote
from triton_operator.cli.cluster.snapshot import Snapshot
from triton_operator.kube.client import ApiError

INTERVAL = 0.5


async def follow(remote: Remote, limit: float | None, show: Callable[[str, str], None]) -> tuple[Snapshot, Progress]:
    """The last reading, and what it means: still "waiting" if the time ran out.

    A cluster that does not answer at first is more likely the wrong one than a restarting one, so only
    later failures are waited out.
    """
    now = await remote.read()
    uid = now.metadata.uid
    progress = judge(now, uid)
    try:
        async with asyncio.timeout(limit):
            while progress.outcome == "waiting":
                show(str(progress), _caption(now))
                await asyncio.sleep(INTERVAL)
                try:
                    latest = await remote.read_again()
                except ApiError as error:
                    if not error.may_pass:
                        raise
                    progress = Progress("waiting", "Reconnecting", remote.explain(error))
                else:
                    now, progress = latest or now, judge(latest, uid)
    except TimeoutError:
        pass
    return now, progress


def _caption(now: Snapshot) -> str:
    summary = now.status.summary
    return f"{now.name}: {summary.pods} pods ready  {summary.models}" if summary else now.name
