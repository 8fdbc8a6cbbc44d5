"""Collects what `tritonctl status` shows, in the form of its JSON output, and prints it."""

import asyncio
import json
import sys
import time
from collections.abc import Iterator

import typer

from triton_operator.api.base import Json, readable_size, timestamp
from triton_operator.api.sleep import SleepState
from triton_operator.cli import output
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.cli.pods import control_keys, forward_to_triton, list_pods, pod_state
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import INFERENCE_MODEL
from triton_operator.protocol.server_state import ServedVersion
from triton_operator.triton.client import TritonClient, TritonError
from triton_operator.triton.state import read_state

RATE_WINDOW = 1.0  # A rate is the difference between two readings that are this many seconds apart.
MAX_CONCURRENCY = 32
REFRESH_INTERVAL = 1.0
_CLEAR_SCREEN = "\x1b[H\x1b[J"
_COLUMNS = ("POD", "STATE", "TRITON", "MODEL", "VERSION", "INSTANCES", "REQ/S", "QUEUE MS", "COMPUTE MS")
_RATE_KEYS = ("requestsPerSecond", "queueMs", "computeMs")


async def print_status(connection: Connection, *, watch: bool, as_json: bool) -> None:
    reports = await _collect(connection)
    while True:
        if as_json:
            typer.echo(json.dumps(reports[0] if connection.name else {"items": reports}, indent=None if watch else 2))
        else:
            typer.echo(_CLEAR_SCREEN * (watch and sys.stdout.isatty()), nl=False, color=True)
            _print_text(reports, connection.namespace)
        if not watch:
            return
        reports = await _refresh(connection)


async def _refresh(connection: Connection) -> list[Json]:
    while True:
        await asyncio.sleep(REFRESH_INTERVAL)
        try:
            await connection.get(INFERENCE_MODEL, connection.name or "any")  # This renews expired credentials.
            return await _collect(connection)
        except ApiError as error:
            if not error.is_transient:
                raise
            output.warning(connection.explain(error))


async def _collect(connection: Connection) -> list[Json]:
    """Reports on the named InferenceModel, or without a name, on all in the namespace."""
    slots = asyncio.Semaphore(MAX_CONCURRENCY)

    async def of_pod(pod: Json, control_key: str) -> Json:
        async with slots:
            return await _pod_report(connection, pod, control_key)

    async def of_resource(resource: Snapshot) -> Json:
        async with slots:
            pods = await list_pods(connection, resource)
            keys = await control_keys(connection, resource, pods)
        reports = await asyncio.gather(*(of_pod(pod, keys.get(pod["metadata"]["name"], "")) for pod in pods))
        return _resource_report(resource) | {"pods": reports}

    if connection.name:
        return [await of_resource(await connection.read())]
    return await asyncio.gather(*(of_resource(Snapshot(body)) for body in await connection.read_all(INFERENCE_MODEL)))


def _resource_report(resource: Snapshot) -> Json:
    status, attempt, steps = resource.status, resource.status.rollout.attempt, resource.step_count
    is_in_step = attempt is not None and attempt.in_place and attempt.phase == "Rolling" and attempt.step < steps
    return {
        "name": resource.name,
        "namespace": resource.metadata.namespace,
        "observed": resource.is_observed,
        "conditions": [condition.dump() for condition in status.conditions],
        "currentRevision": status.current_revision,
        "rollout": attempt
        and {
            "revision": attempt.revision,
            "phase": attempt.phase.value,
            "step": attempt.step + 1 if is_in_step else None,
            "steps": steps,
            "updatedPods": status.updated_replicas,
        },
        "shadow": status.rollout.shadow and status.rollout.shadow.dump(),
        "autoscaling": status.autoscaling and status.autoscaling.dump(),
        "sleep": status.sleep and _sleep_report(status.sleep),
    }


def _sleep_report(sleep: SleepState) -> Json:
    return {
        "phase": sleep.phase.value,
        "since": timestamp(sleep.since, "seconds"),
        "wakes": sleep.wakes,
        "lastWakeSeconds": sleep.last_wake_seconds,
        "gpuHoursSaved": round(sleep.gpu_seconds_saved(time.time()) / 3600, 4),
    }


async def _pod_report(connection: Connection, pod: Json, control_key: str) -> Json:
    name, state = pod["metadata"]["name"], pod_state(pod)
    report: Json = {"name": name, "state": state, "triton": None, "models": [], "sharedMemory": None, "error": None}
    if pod.get("status", {}).get("phase") != "Running":
        return report
    try:
        async with forward_to_triton(connection, name, control_key) as triton:
            report |= await _measure_rates(triton)
            return report | {"sharedMemory": await triton.shared_memory() if control_key else None}
    except ApiError as error:
        return report | {"error": connection.explain(error)}
    except TritonError as error:
        return report | {"error": f"Triton does not answer: {error}"}


async def _measure_rates(triton: TritonClient) -> Json:
    await triton.server_version()  # This opens the connection before the clock starts.
    start, before = time.monotonic(), await read_state(triton, controlled=False)
    await asyncio.sleep(start + RATE_WINDOW - time.monotonic())
    seconds, after = time.monotonic() - start, await read_state(triton, controlled=False)
    models = [
        _model_report(name, number, version, before.models.get(name, {}).get(number, version), seconds)
        for name, versions in after.models.items()
        for number, version in sorted(versions.items())
    ]
    return {"triton": after.triton_version, "models": models}


def _model_report(name: str, number: int, new: ServedVersion, old: ServedVersion, seconds: float) -> Json:
    usage = new.usage.since(old.usage)

    def mean_ms(total_seconds: float) -> float | None:
        return round(1000 * total_seconds / usage.requests, 3) if usage.requests else None

    return {
        "name": name,
        "version": number,
        "instances": sum(new.instances),
        "requestsPerSecond": round(max(new.successes - old.successes, 0) / seconds, 1),
        "queueMs": mean_ms(usage.queued),
        "computeMs": mean_ms(usage.computed),
        "requests": new.successes,
        "failures": new.failures,
    }


def _print_text(reports: list[Json], namespace: str) -> None:
    if not reports:
        output.info(f"There is no InferenceModel in namespace {namespace}.", err=True)
    for report in reports:
        typer.secho(output.escape(f"{report['name']}, in namespace {report['namespace']}"), bold=True)
        for line in _summary(report):
            output.info(line)
        if pods := report["pods"]:
            typer.echo()
            output.print_table([_COLUMNS, *(row for pod in pods for row in _rows(pod))])
        for line in _footnotes(pods):
            output.info(line)
        typer.echo()


def _summary(report: Json) -> Iterator[str]:
    if not report["observed"]:
        yield "The operator has not seen the latest spec yet."
    printed = set()
    for condition in report["conditions"]:
        message = "" if condition["message"] in printed else f": {condition['message']}"
        printed.add(condition["message"])
        yield f"{condition['type']}={condition['status']} ({condition['reason']}){message}"
    if rollout := report["rollout"]:
        step = f", step {rollout['step']} of {rollout['steps']}" if rollout["step"] else ""
        yield f"Rollout of revision {rollout['revision']}: {rollout['phase']}{step}"
    if shadow := report["shadow"]:
        yield f"Shadow trial of revision {shadow['revision']} ({shadow['outcome']}): {shadow['message']}"
    if (scaling := report["autoscaling"]) is not None:
        yield f"Autoscaling: {scaling['limited'] or scaling['message'] or 'no scaling has been needed yet.'}"
    if sleep := report["sleep"]:
        last = f" (the last took {sleep['lastWakeSeconds']:g} s)" if sleep["wakes"] else ""
        totals = f"Wakes: {sleep['wakes']}{last}. GPU-hours saved: {sleep['gpuHoursSaved']:.2f}."
        yield f"Scale to zero: {sleep['phase']} since {sleep['since']}. {totals}"


def _rows(pod: Json) -> Iterator[tuple[str, ...]]:
    pod_cells = pod["name"], pod["state"], pod["triton"] or "-"
    for model in pod["models"]:
        rates = ("-" if model[key] is None else f"{model[key]:.1f}" for key in _RATE_KEYS)
        yield *pod_cells, model["name"], str(model["version"]), str(model["instances"] or "-"), *rates
    if not pod["models"]:
        yield *pod_cells, *"-" * (len(_COLUMNS) - len(pod_cells))


def _footnotes(pods: list[Json]) -> Iterator[str]:
    for pod in pods:
        if pod["error"]:
            yield f"{pod['name']}: {pod['error']}"
        for region in pod["sharedMemory"] or ():
            where = f"on GPU {region['device']}" if region["kind"] == "cuda" else f"at {region['key']}"
            size = readable_size(region["bytes"])
            yield f"{pod['name']}: {region['kind']} shared memory {region['name']}, {size} {where}"
    regions = [pod["sharedMemory"] for pod in pods if pod["triton"] and not pod["error"]]
    if regions and not any(regions):
        unknown = "not shown, because that needs permission to read the InferenceModel's control Secret."
        yield f"Shared memory: {unknown if None in regions else 'no regions.'}"
