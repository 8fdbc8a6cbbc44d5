"""Sends the request of `tritonctl infer` to one pod, and prints the responses."""

import json
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from triton_operator.api.sleep import SleepPhase
from triton_operator.cli import output
from triton_operator.cli.connection import Connection
from triton_operator.cli.infer.request import generate_request, read_request
from triton_operator.cli.infer.save import SaveOptions, record, save
from triton_operator.cli.output import CommandError
from triton_operator.cli.pods import forward_to_triton, list_pods, pod_state
from triton_operator.revisions.tensor_data import to_json
from triton_operator.triton import tensors
from triton_operator.triton.client import DeadlineError, ResponseError, TritonClient, TritonError
from triton_operator.triton.state import read_state

MAX_VALUES_SHOWN = 16


@dataclass(frozen=True)
class InferOptions:
    """The parsed flags of `tritonctl infer`."""

    model: str
    version: int | None
    pod: str | None
    file: Path | None
    shapes: Mapping[str, list[int]]
    stream: bool
    timeout: float
    save: SaveOptions | None = None


async def send(connection: Connection, options: InferOptions, *, as_json: bool) -> None:
    from_file = read_request(options.file) if options.file else None
    model, pod = options.model, await _choose_pod(connection, options.pod)
    try:
        async with forward_to_triton(connection, pod) as triton:
            version = await _choose_version(triton, pod, options)
            config = await triton.config(model, version)
            given = from_file or generate_request(await triton.metadata(model, version), options.shapes, config)
            sequencing = await triton.sequencing(config)
            if options.save:
                recording = await record(triton, model, version, sequencing, given, options.save.record)
                save(recording, connection.name, model, options.save, as_json=as_json)
                return
            start, has_outputs = time.monotonic(), False
            async for response in _responses(triton, given.to_grpc(model, version, sequencing), config, options):
                _print_response(response, as_json=as_json)
                has_outputs |= bool(response.outputs)
            milliseconds = (time.monotonic() - start) * 1000
    except DeadlineError:
        raise CommandError(f"{model} did not answer in time on pod {pod}. Raise --timeout.") from None
    except ResponseError as error:
        fix = "" if from_file else "\nThe inputs were generated. Set their --shape, or send a real request with --file."
        raise CommandError(f"{model} on pod {pod}: {error}{fix}") from None
    except TritonError as error:
        raise CommandError(f"Triton on pod {pod} did not answer: {error}. See `tritonctl status`.") from None
    answered = "answered" if has_outputs else "answered with no outputs"
    output.info(f"Version {version} on pod {pod} {answered} in {milliseconds:.0f} ms, network included.", err=True)


async def _choose_pod(connection: Connection, wanted: str | None) -> str:
    resource = await connection.read()
    if resource.status.sleep and resource.status.sleep.phase is SleepPhase.ASLEEP:
        service = f"Service {resource.status.service_name}"
        raise CommandError(f"{resource.name} is asleep, and this command needs a pod. A request to {service} wakes it.")
    states = {pod["metadata"]["name"]: pod_state(pod) for pod in await list_pods(connection, resource)}
    if wanted and wanted not in states:
        raise CommandError(f"{connection.name} has no pod {wanted}. It has: {', '.join(states) or 'none'}.")
    if chosen := wanted or next((name for name, state in states.items() if state == "Ready"), None):
        return chosen
    raise CommandError(f"no pod of {connection.name} is ready. See `tritonctl status {connection.name}`.")


async def _choose_version(triton: TritonClient, pod: str, options: InferOptions) -> int:
    served, model, wanted = (await read_state(triton, controlled=False)).models, options.model, options.version
    if model not in served:
        raise CommandError(f"pod {pod} does not serve {model}. It has: {', '.join(served) or 'no models'}.")
    version = max(served[model]) if wanted is None else wanted
    if version not in served[model]:
        others = ", ".join(map(str, served[model]))
        raise CommandError(f"pod {pod} does not serve version {version} of {model}. It has: {others}.")
    if options.save and version != max(served[model]):
        raise CommandError(f"a check goes to {model}'s highest version, {max(served[model])}. Leave out --version.")
    return version


async def _responses(triton: TritonClient, request: Any, config: Any, options: InferOptions) -> AsyncIterator[Any]:
    if not (options.stream or config.model_transaction_policy.decoupled):
        yield await triton.infer_once(request, options.timeout)
        return
    async for response in triton.stream(request, options.timeout):
        if response.outputs:
            yield response


def _print_response(response: Any, *, as_json: bool) -> None:
    outputs = [(each, tensors.values_of(each.datatype, each.data)) for each in tensors.joined([response]).values()]
    if as_json:
        header = {"model_name": response.model_name, "model_version": response.model_version, "id": response.id}
        typer.echo(json.dumps(header | {"outputs": [_as_json(tensor, data) for tensor, data in outputs]}))
        return
    for tensor, data in outputs:
        shown = ", ".join(map(_as_text, data[:MAX_VALUES_SHOWN]))
        more = f" and {rest:,} more" if (rest := len(data) - MAX_VALUES_SHOWN) > 0 else ""
        output.info(f"{tensor.name} {tensor.datatype} {tensor.shape}: {shown}{more}")


def _as_json(tensor: tensors.Tensor, data: Sequence[Any]) -> dict[str, Any]:
    values = list(map(to_json, data))
    return {"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape, "data": values}


def _as_text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else json.dumps(to_json(value), ensure_ascii=False)
