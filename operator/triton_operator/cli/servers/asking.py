"""`tritonctl infer`, once its arguments are read."""

import json
import math
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import typer

from triton_operator.cli.cluster import terminal
from triton_operator.cli.cluster.remote import Remote
from triton_operator.cli.cluster.snapshot import CommandError
from triton_operator.cli.servers import reaching, requests
from triton_operator.triton import tensors
from triton_operator.triton.client import DeadlineError, ResponseError, TritonClient, TritonError

MOST_SHOWN = 16


@dataclass(frozen=True)
class Question:
    model: str
    version: int | None
    request: requests.Request | None
    shapes: Mapping[str, list[int]]
    stream: bool
    patience: float


async def ask(remote: Remote, wanted_pod: str | None, question: Question, *, as_json: bool) -> None:
    pod = await reaching.one_pod(remote, wanted_pod)
    try:
        async with reaching.server_on(remote, pod) as server:
            request, config = await _request(server, pod, question)
            began = time.monotonic()
            async for response in _responses(server, request, config, question):
                _show(response, as_json=as_json)
            took = f"{(time.monotonic() - began) * 1000:.0f} ms"
    except DeadlineError:
        raise CommandError(f"{question.model} did not answer in time on pod {pod}. Raise --timeout.") from None
    except ResponseError as error:
        mend = "" if question.request else "\nThe inputs were made up: give --shape, or a request with --file."
        raise CommandError(f"{question.model} on pod {pod}: {error}{mend}") from None
    except TritonError as error:
        raise CommandError(f"Triton on pod {pod} gave no answer: {error}. See `tritonctl status`.") from None
    terminal.say(f"Version {request.model_version} on pod {pod} took {took}, with the way there and back.", err=True)


async def _request(server: TritonClient, pod: str, question: Question) -> tuple[Any, Any]:
    model, served = question.model, (await server.state(controlled=False)).models
    if model not in served:
        raise CommandError(f"pod {pod} does not serve {model}. It has: {', '.join(served) or 'no models'}.")
    version = max(served[model]) if question.version is None else question.version
    if version not in served[model]:
        others = ", ".join(map(str, served[model]))
        raise CommandError(f"pod {pod} does not serve version {version} of {model}. It has: {others}.")
    config = await server.config(model, version)
    if question.request:
        return requests.from_file(question.request, version, config), config
    return requests.made_up(await server.metadata(model, version), question.shapes, version, config), config


async def _responses(server: TritonClient, request: Any, config: Any, question: Question) -> AsyncIterator[Any]:
    if not (question.stream or config.model_transaction_policy.decoupled):
        yield await server.infer_once(request, question.patience)
        return
    async for response in server.stream(request, question.patience):
        if response.outputs:
            yield response


def _show(response: Any, *, as_json: bool) -> None:
    answer = tensors.answer_of([response])
    outputs = [
        {"name": each.name, "datatype": each.datatype, "shape": list(each.shape), "data": answer[each.name].data}
        for each in response.outputs
        if each.name in answer
    ]
    if as_json:
        about = {"model_name": response.model_name, "model_version": response.model_version, "id": response.id}
        finite = [each | {"data": list(map(_as_json, each["data"]))} for each in outputs]
        typer.echo(json.dumps(about | {"outputs": finite}))
        return
    for each in outputs:
        shown = [
            f"{v:.6g}" if isinstance(v, float) else json.dumps(v, ensure_ascii=False) for v in each["data"][:MOST_SHOWN]
        ]
        more = f" and {rest:,} more" if (rest := len(each["data"]) - MOST_SHOWN) > 0 else ""
        terminal.say(f"{each['name']} {each['datatype']} {each['shape']}: {', '.join(shown)}{more}")


def _as_json(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
