"""Reads and writes an InferenceModel with the user's kubeconfig, and explains each way in which that can fail."""

import asyncio
import json
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import typer
from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import Metadata
from triton_operator.api.status import Status
from triton_operator.cli import output
from triton_operator.cli.output import CommandError
from triton_operator.kube import user
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import INFERENCE_MODEL, Kind

P = ParamSpec("P")
T = TypeVar("T")
# A write returns the resource that the API server answered with, and a message that says what was done.
Write = Callable[["Connection", "Snapshot"], Awaitable[tuple[Json, str]]]

MAX_WRITE_ATTEMPTS = 8
COMPLETION_TIMEOUT = 3.0


@dataclass(frozen=True)
class Snapshot:
    """An InferenceModel as it was read; its spec stays JSON, so that a newer operator's fields pass through."""

    body: Json

    @cached_property
    def metadata(self) -> Metadata:
        return Metadata.model_validate(self.body["metadata"])

    @cached_property
    def status(self) -> Status:
        return Status.model_validate(self.body.get("status", {}))

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def spec(self) -> Json:
        return dict(self.body["spec"])

    @property
    def is_observed(self) -> bool:
        return self.status.observed_generation == self.metadata.generation

    @property
    def is_suspended(self) -> bool:
        return bool(self.spec.get("suspend"))

    @property
    def step_count(self) -> int:
        return len(self.spec.get("rollout", {}).get("steps", [])) or 1


class Connection:
    """One command's connection to the API server, with the name of the resource that the command is about."""

    client: user.UserClient
    failure_status = 1  # the exit status

    def __init__(self, name: str, namespace: str | None, context: str | None, kubeconfig: Path | None) -> None:
        self.name, self._namespace, self._context, self._kubeconfig = name, namespace, context, kubeconfig

    @property
    def namespace(self) -> str:
        return self._namespace or self.client.namespace

    def run(self, command: Callable[Concatenate["Connection", P], Awaitable[T]], *args: P.args, **kw: P.kwargs) -> T:
        """Connects and runs the command. If that fails, it prints why and exits."""
        try:
            return asyncio.run(self._connect_and_run(lambda: command(self, *args, **kw)))
        except (CommandError, user.KubeconfigError) as error:
            output.error(str(error))
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            output.error(f"{self.name}: this tritonctl cannot read {field}. Install the same version as the operator.")
        raise typer.Exit(self.failure_status)

    async def _connect_and_run(self, command: Callable[[], Awaitable[T]]) -> T:
        self.client = await user.connect(self._kubeconfig, self._context)
        try:
            with _ignore_second_interrupt():
                return await command()
        except ApiError as error:
            raise CommandError(self.explain(error)) from error
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self._not_an_api_server() from error
        finally:
            await self.client.close()

    def _not_an_api_server(self) -> CommandError:
        return CommandError(f"{self.client.server} does not answer like a Kubernetes API server. Check the kubeconfig.")

    def is_missing(self, error: ApiError) -> bool:
        """Whether the resource does not exist. A 404 for a missing CRD names no resource."""
        return error.status == HTTPStatus.NOT_FOUND and f'"{self.name}"' in str(error)

    def explain(self, error: ApiError) -> str:
        server = self.client.server
        match error.status:
            case 0:
                cause = str(error.__cause__ or "") or "the request timed out"
                return f"cannot reach {server}: {cause}. Check the network, and that --context is the right cluster."
            case HTTPStatus.UNAUTHORIZED:
                return f"{server} does not accept your credentials. Sign in again."
            case HTTPStatus.FORBIDDEN if isinstance(error, user.ForwardRefusedError):
                return f"{error}. Ask for the edit role in namespace {self.namespace}, or access to pods/portforward."
            case _ if isinstance(error, user.ForwardRefusedError):
                return f"{error}, with status {error.status}. Check that the pod is running."
            case HTTPStatus.FORBIDDEN:
                return f"{error}. Ask for the view or edit role in namespace {self.namespace}."
            case HTTPStatus.NOT_FOUND if self.is_missing(error):
                return (
                    f"there is no {names.KIND} {self.name} in namespace {self.namespace}. "
                    "List those of all namespaces with `kubectl get im -A`."
                )
            case HTTPStatus.NOT_FOUND:
                return f"{server} does not know the kind {names.KIND}. Install the operator, or check --context."
            case _:
                return f"{server} answered {error.status}: {error}"

    async def read(self) -> Snapshot:
        match await self.client.read(INFERENCE_MODEL, self.namespace, self.name):
            case {"metadata": dict(), "spec": dict()} as body:
                return Snapshot(body)
        raise self._not_an_api_server()

    def select(self, name: str, namespace: str | None) -> None:
        """Turns to another resource."""
        self.name, self._namespace = name, namespace

    async def get(self, kind: Kind, name: str) -> Json | None:
        """Returns None if the object does not exist. Expired credentials are renewed."""
        try:
            return await self.client.get(kind, self.namespace, name)
        except ApiError as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
            await self.client.close()
            self.client = await user.connect(self._kubeconfig, self._context)
            return await self.client.get(kind, self.namespace, name)

    async def read_all(self, kind: Kind, selector: str = "") -> list[Json]:
        return await self.client.read_all(kind, self.namespace, selector)

    def update(self, write: Write, *, as_json: bool) -> None:
        """Runs a command that changes the resource, and prints the result."""
        body, message = self.run(Connection._retry_on_conflict, write)
        if as_json:
            output.print_resource(body)
        else:
            output.info(message)

    async def _retry_on_conflict(self, write: Write) -> tuple[Json, str]:
        """Calls `write` again if the status changed after the read, but never overwrites somebody's new spec."""
        resource = first = await self.read()
        for _ in range(MAX_WRITE_ATTEMPTS):
            try:
                return await write(self, resource)
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
            resource = await self.read()
            if (resource.metadata.uid, resource.metadata.generation) != (first.metadata.uid, first.metadata.generation):
                break
        raise CommandError(f"{self.name} changed while this command ran, so nothing was written. Check it, and retry.")

    def list_for_completion(self, kind: Kind, selector: str = "") -> list[Json]:
        """If the cluster is slow or refuses, it silently returns nothing."""
        with suppress(Exception):
            listing = self._connect_and_run(lambda: self.read_all(kind, selector))
            return asyncio.run(asyncio.wait_for(listing, COMPLETION_TIMEOUT))
        return []


@contextmanager
def _ignore_second_interrupt() -> Iterator[None]:
    """asyncio handles one Ctrl-C cleanly. A second, which `timeout` always sends, would print a traceback."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler):
        yield
        return

    def handle_once(*arguments: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        handler(*arguments)

    signal.signal(signal.SIGINT, handle_once)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is handle_once:
            signal.signal(signal.SIGINT, handler)
