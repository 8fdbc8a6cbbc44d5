"""Names for the shell to complete. A cluster that is slow or closed gives none, and no message."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

from triton_operator.api.base import Json
from triton_operator.kube import user
from triton_operator.kube.kinds import INFERENCE_MODEL

PATIENCE = 3.0


def resources(given: dict[str, Any]) -> list[Json]:
    async def read() -> list[Json]:
        kubeconfig = given.get("kubeconfig")
        client = await user.connect(Path(kubeconfig) if kubeconfig else None, given.get("context"))
        try:
            return await client.read_all(INFERENCE_MODEL, given.get("namespace") or client.namespace, "")
        finally:
            await client.close()

    with suppress(Exception):
        return asyncio.run(asyncio.wait_for(read(), PATIENCE))
    return []
