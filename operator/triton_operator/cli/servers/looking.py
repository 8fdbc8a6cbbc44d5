"""What `tritonctl status` finds, as the JSON that it prints."""

import asyncio
import time

from triton_operator.api.base import Json
from triton_operator.cli.cluster.remote import Remote
from triton_operator.cli.cluster.snapshot import Snapshot
from triton_operator.cli.servers import reaching
from triton_operator.kube.client import ApiError
from triton_operator.protocol.server_state import ServedVersion, Usage
from triton_operator.triton.client import TritonClient, TritonError

WINDOW = 1.0  # rates are the difference of two readings
AT_ONCE = 32


async def look(remote: Remote, resources: list[Snapshot]) -> list[Json]:
    turns = asyncio.Semaphore(AT_ONCE)

    async def at_pod(pod: Json, key: str) -> Json:
        async with turns:
            return await _pod(remote, pod, key)

    async def at_resource(now: Snapshot) -> Json:
        async with turns:
            pods, key = await remote.pods(now), await reaching.control_key(remote, now.name)
        return _resource(now) | {"pods": await asyncio.gather(*(at_pod(pod, key) for pod in pods))}

    return await asyncio.gather(*map(at_resource, resources))


def _resource(now: Snapshot) -> Json:
    status, attempt = now.status, now.status.rollout.attempt
    steps = len(now.spec.get("rollout", {}).get("steps", [])) or 1
    is_stepping = attempt is not None and attempt.in_place and attempt.phase == "Rolling" and attempt.step < steps
    return {
        "name": now.name,
        "namespace": now.metadata.namespace,
        "observed": now.is_observed,
        "conditions": [each.dump() for each in status.conditions],
        "currentRevision": status.current_revision,
        "rollout": attempt
        and {
            "revision": attempt.revision,
            "phase": attempt.phase.value,
            "step": attempt.step + 1 if is_stepping else None,
            "steps": steps,
            "updatedPods": status.updated_replicas,
        },
        "autoscaling": status.autoscaling and status.autoscaling.dump(),
    }


async def _pod(remote: Remote, pod: Json, key: str) -> Json:
    name, state = pod["metadata"]["name"], reaching.state_of(pod)
    found: Json = {"name": name, "state": state, "triton": None, "models": [], "sharedMemory": None, "error": None}
    if pod.get("status", {}).get("phase") != "Running":
        return found
    try:
        async with reaching.server_on(remote, name, key) as server:
            found |= await _figures(server)
            return found | {"sharedMemory": await server.shared_memory() if key else None}
    except ApiError as error:
        return found | {"error": remote.explain(error)}
    except TritonError as error:
        return found | {"error": f"Triton does not answer: {error}"}


async def _figures(server: TritonClient) -> Json:
    await server.server_version()  # the connection is made before the clock starts
    began, before = time.monotonic(), await server.state(controlled=False)
    await asyncio.sleep(began + WINDOW - time.monotonic())
    seconds, after = time.monotonic() - began, await server.state(controlled=False)
    models = [
        _model(name, number, version, before.models.get(name, {}).get(number, version), seconds)
        for name, versions in after.models.items()
        for number, version in sorted(versions.items())
    ]
    return {"triton": after.triton_version, "models": models}


def _model(name: str, number: int, new: ServedVersion, old: ServedVersion, seconds: float) -> Json:
    rise: Usage = new.usage.since(old.usage)

    def mean(total: float) -> float | None:
        return round(1000 * total / rise.requests, 3) if rise.requests else None

    return {
        "name": name,
        "version": number,
        "instances": sum(new.instances),
        "requestsPerSecond": round(max(new.successes - old.successes, 0) / seconds, 1),
        "queueMs": mean(rise.queued),
        "computeMs": mean(rise.computed),
        "requests": new.successes,
        "failures": new.failures,
    }
