"""One InferenceModel in a cluster, and what each way of failing to reach it means to the user."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

import typer
from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli.cluster import history, terminal
from triton_operator.cli.cluster.snapshot import CommandError, Snapshot
from triton_operator.kube import user
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import CONTROLLER_REVISION, INFERENCE_MODEL, POD, Kind

T = TypeVar("T")

MOST_WRITES = 8


class Remote:
    _client: user.UserClient

    def __init__(self, name: str, namespace: str | None, context: str | None, kubeconfig: Path | None) -> None:
        self.name, self._namespace, self._context, self._kubeconfig = name, namespace, context, kubeconfig

    @property
    def namespace(self) -> str:
        return self._namespace or self._client.namespace

    def run(self, command: Callable[["Remote"], Awaitable[T]]) -> T:
        """Connect, run the command, and turn whatever goes wrong into a message and status 1."""
        try:
            return asyncio.run(self._connected(command))
        except (CommandError, user.KubeconfigError) as error:
            terminal.complain(str(error))
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            terminal.complain(f"{self.name}: this tritonctl cannot read {field}. Use the operator's release.")
        raise typer.Exit(1)

    async def _connected(self, command: Callable[["Remote"], Awaitable[T]]) -> T:
        self._client = await user.connect(self._kubeconfig, self._context)
        try:
            with terminal.one_interrupt():
                return await command(self)
        except ApiError as error:
            raise CommandError(self.explain(error)) from error
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self._no_api_server() from error
        finally:
            await self._client.close()

    def _no_api_server(self) -> CommandError:
        return CommandError(f"{self._client.server} does not answer like an API server. Check the kubeconfig.")

    def explain(self, error: ApiError) -> str:
        server = self._client.server
        match error.status:
            case 0:
                cause = str(error.__cause__ or "") or "no answer in time"
                return f"cannot reach {server}: {cause}. Check the network, and --context."
            case HTTPStatus.UNAUTHORIZED:
                return f"{server} does not accept your credentials. Sign in again."
            case HTTPStatus.FORBIDDEN if isinstance(error, user.ForwardRefusedError):
                return f"{error}. Ask for the edit role in namespace {self.namespace}, or for pods/portforward."
            case _ if isinstance(error, user.ForwardRefusedError):
                return f"{error}, with status {error.status}. Check that the pod runs."
            case HTTPStatus.FORBIDDEN:
                return f"{error}. Ask for the view or edit role in namespace {self.namespace}."
            case HTTPStatus.NOT_FOUND if f'"{self.name}"' in str(error):  # without the CRD, it names nothing
                return (
                    f"there is no {names.KIND} {self.name} in namespace {self.namespace}. "
                    "Check -n, or list them with `kubectl get im -A`."
                )
            case HTTPStatus.NOT_FOUND:
                return f"{server} does not know the kind {names.KIND}. Install the operator, or check --context."
            case _:
                return f"{server} answered {error.status}: {error}"

    async def read(self) -> Snapshot:
        match await self._client.read(INFERENCE_MODEL, self.namespace, self.name):
            case {"metadata": dict(), "spec": dict()} as body:
                return Snapshot(body)
        raise self._no_api_server()

    async def read_again(self) -> Snapshot | None:
        """None if it has gone."""
        body = await self.get(INFERENCE_MODEL, self.name)
        return Snapshot(body) if body else None

    async def get(self, kind: Kind, name: str) -> Json | None:
        """Credentials that have run out meanwhile are renewed."""
        try:
            return await self._client.get(kind, self.namespace, name)
        except ApiError as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
            await self._client.close()
            self._client = await user.connect(self._kubeconfig, self._context)
            return await self._client.get(kind, self.namespace, name)

    async def renew(self) -> None:
        """The credentials, if they have run out."""
        await self.get(INFERENCE_MODEL, self.name or "any")

    async def read_all(self) -> list[Snapshot]:
        return list(map(Snapshot, await self._client.read_all(INFERENCE_MODEL, self.namespace, "")))

    async def pods(self, now: Snapshot) -> list[Json]:
        return await self._client.read_all(POD, self.namespace, f"{names.OWNER}={now.metadata.uid}")

    def forward(self, pod: str, port: int) -> AbstractAsyncContextManager[str]:
        return self._client.forward(self.namespace, pod, port)

    async def create(self, kind: Kind, body: Json) -> Json:
        return await self._client.create(kind, body)

    async def history(self, now: Snapshot) -> list[history.Entry]:
        bodies = await self._client.read_all(CONTROLLER_REVISION, self.namespace, f"{names.NAME}={self.name}")
        return history.entries(now, bodies)

    async def annotate(self, now: Snapshot, key: str, value: str) -> Snapshot:
        metadata = {"name": self.name, "namespace": self.namespace, "annotations": {key: value}}
        metadata["resourceVersion"] = now.metadata.resource_version
        return Snapshot(await self._client.patch(INFERENCE_MODEL, {"metadata": metadata}))

    async def replace_spec(self, now: Snapshot, spec: Json, *, dry_run: bool) -> Snapshot:
        return Snapshot(await self._client.update(INFERENCE_MODEL, now.body | {"spec": spec}, dry_run=dry_run))

    async def change(self, write: Callable[[Snapshot], Awaitable[T]]) -> T:
        """Read, decide and write as one. A new status means deciding again; a new spec is someone's work."""
        now = first = await self.read()
        for _ in range(MOST_WRITES):
            try:
                return await write(now)
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
            now = await self.read()
            if (now.metadata.uid, now.metadata.generation) != (first.metadata.uid, first.metadata.generation):
                break
        raise CommandError(f"{self.name} changed meanwhile, so nothing was written. Look at it, and try again.")
