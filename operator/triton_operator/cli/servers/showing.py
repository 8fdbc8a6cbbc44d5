"""`tritonctl status`: once, or again and again."""

import asyncio
import json
import sys
from collections.abc import Iterator

import typer

from triton_operator.api.base import Json, readable_size
from triton_operator.cli.cluster import terminal
from triton_operator.cli.cluster.remote import Remote
from triton_operator.cli.servers.looking import look
from triton_operator.kube.client import ApiError

PAUSE = 1.0
_CLEAR = "\x1b[H\x1b[J"
_COLUMNS = ("POD", "STATE", "TRITON", "MODEL", "VERSION", "INSTANCES", "REQ/S", "QUEUE MS", "COMPUTE MS")


async def show(remote: Remote, *, watch: bool, as_json: bool) -> None:
    found = await _look(remote)
    while True:
        document = found[0] if remote.name else {"items": found}
        if as_json:
            typer.echo(json.dumps(document, indent=None if watch else 2))
        else:
            typer.echo(_CLEAR * (watch and sys.stdout.isatty()), nl=False, color=True)
            _print(found, remote.namespace)
        if not watch:
            return
        found = await _look_again(remote)


async def _look(remote: Remote) -> list[Json]:
    return await look(remote, [await remote.read()] if remote.name else await remote.read_all())


async def _look_again(remote: Remote) -> list[Json]:
    while True:
        await asyncio.sleep(PAUSE)
        try:
            await remote.renew()
            return await _look(remote)
        except ApiError as error:
            if not error.may_pass:
                raise
            terminal.warn(remote.explain(error))


def _print(resources: list[Json], namespace: str) -> None:
    if not resources:
        terminal.say(f"There is no InferenceModel in namespace {namespace}.", err=True)
    for resource in resources:
        typer.secho(terminal.plain(f"{resource['name']}, in namespace {resource['namespace']}"), bold=True)
        for line in _about(resource):
            terminal.say(line)
        if pods := resource["pods"]:
            typer.echo()
            terminal.show_table([_COLUMNS, *(row for pod in pods for row in _rows(pod))])
        for line in _footnotes(pods):
            terminal.say(line)
        typer.echo()


def _about(resource: Json) -> Iterator[str]:
    if not resource["observed"]:
        yield "The operator has not seen the latest spec yet."
    said = set()
    for each in resource["conditions"]:
        message = "" if each["message"] in said else f": {each['message']}"
        said.add(each["message"])
        yield f"{each['type']}={each['status']} ({each['reason']}){message}"
    if rollout := resource["rollout"]:
        step = f", step {rollout['step']} of {rollout['steps']}" if rollout["step"] else ""
        yield f"Rollout of revision {rollout['revision']}: {rollout['phase']}{step}"
    if (scaling := resource["autoscaling"]) is not None:
        yield f"Autoscaling: {scaling['limited'] or scaling['message'] or 'nothing has been needed.'}"


def _rows(pod: Json) -> Iterator[tuple[str, ...]]:
    about = pod["name"], pod["state"], pod["triton"] or "-"
    for model in pod["models"]:
        figures = (
            "-" if model[key] is None else f"{model[key]:.1f}" for key in ("requestsPerSecond", "queueMs", "computeMs")
        )
        yield *about, model["name"], str(model["version"]), str(model["instances"] or "-"), *figures
    if not pod["models"]:
        yield *about, *"-" * (len(_COLUMNS) - len(about))


def _footnotes(pods: list[Json]) -> Iterator[str]:
    for pod in pods:
        if pod["error"]:
            yield f"{pod['name']}: {pod['error']}"
        for region in pod["sharedMemory"] or ():
            where = f"on GPU {region['device']}" if region["kind"] == "cuda" else f"at {region['key']}"
            size = readable_size(region["bytes"])
            yield f"{pod['name']}: {region['kind']} shared memory {region['name']}, {size} {where}"
    answered = [pod["sharedMemory"] for pod in pods if pod["triton"] and not pod["error"]]
    if answered and not any(answered):
        unknown = "not shown, since that takes the right to read the resource's Secret."
        yield f"Shared memory: {unknown if None in answered else 'no regions.'}"
