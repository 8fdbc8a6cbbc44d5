"""Requests to the API server, as plain JSON: the typed classes cost seconds to import."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol
from urllib.request import getproxies

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration
from pydantic_core import from_json

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.kube.kinds import POD, Kind, Selector

TIMEOUT = 20.0
PAGE_SIZE = 250
MAX_RETRY_AFTER = 300

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_JSON_PATCH = {"Content-Type": "application/json-patch+json"}
_MERGE_PATCH = {"Content-Type": "application/merge-patch+json"}
_PERMANENT = (400, 403, 413, 422)
# To an apply with an unknown field or a value of the wrong type, the API server answers 500.
_MALFORMED = ("failed to create typed patch object", "failed to convert new object")


class ApiError(Exception):
    """A request to the API server failed. `status` is its HTTP status, or 0 if no response came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_permanent(self) -> bool:
        """Whether sending the same again would get the same answer."""
        return self.status in _PERMANENT or str(self).startswith(_MALFORMED)

    @property
    def is_transient(self) -> bool:
        return self.status in (0, HTTPStatus.TOO_MANY_REQUESTS) or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR

    @property
    def is_outdated(self) -> bool:
        """Whether the object has changed or gone since it was read."""
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


async def configuration() -> Any:
    """The pod's service account, or outside a cluster, the kubeconfig."""
    loaded = Configuration()
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        config.load_incluster_config(client_configuration=loaded)
    else:
        await config.load_kube_config(client_configuration=loaded)
    return loaded


class Request(NamedTuple):
    """One request to the API server."""

    method: str
    path: str
    query: Mapping[str, object]
    headers: Mapping[str, str]
    body: Json | list[Json] | bytes | None


class Response(NamedTuple):
    """The API server's response to one request."""

    status: int
    headers: Mapping[str, str]
    data: bytes


class Transport(Protocol):
    """Carries requests to an API server, and raises ApiError with status 0 if no response comes."""

    async def send(self, request: Request) -> Response: ...

    async def close(self) -> None: ...


class HttpTransport:
    """The transport to a real API server, through the Kubernetes client library."""

    def __init__(self, loaded: Any, user_agent: str = names.MANAGER) -> None:
        # Looking for a proxy and a .netrc, in a thread, is half the cost of a request.
        loaded.client_session_kwargs = {"trust_env": bool(getproxies())}
        self.api = ApiClient(loaded)
        self.api.user_agent = user_agent

    async def send(self, request: Request) -> Response:
        try:
            serialized = await self.api.param_serialize(
                request.method,
                request.path,
                query_params=list(request.query.items()),
                header_params=dict(request.headers),
                body=request.body,
                auth_settings=["BearerToken"],
            )
            response = await self.api.call_api(*serialized, _request_timeout=TIMEOUT)
            return Response(response.status, response.headers, await response.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"{request.method} {request.path}: {error!r}") from error

    async def close(self) -> None:
        await self.api.close()


class KubeClient:
    """Reads and writes Kubernetes objects. Every write first waits for `fence`, which checks the Lease."""

    def __init__(self, transport: Transport, fence: Callable[[], Awaitable[None]] | None = None) -> None:
        self._transport, self._fence, self._retry_at = transport, fence, 0.0

    async def close(self) -> None:
        await self._transport.close()

    async def _send(
        self,
        method: str,
        path: str,
        body: Json | list[Json] | bytes | None = None,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        now = asyncio.get_running_loop().time
        if (delay := self._retry_at - now()) > 0:
            await asyncio.sleep(delay)
        if self._fence and method != "GET":
            await self._fence()
        query = {key: value for key, value in (query or {}).items() if value}
        response = await self._transport.send(Request(method, path, query, headers or {}, body))
        if response.status < HTTPStatus.BAD_REQUEST:
            return response.data
        message = response.data.decode(errors="replace")
        with suppress(ValueError, KeyError, TypeError):
            message = json.loads(response.data)["message"]
        # An overloaded server is spared every request for that long, not only a repeat of this one.
        self._retry_at = max(self._retry_at, now() + _retry_after(response.status, response.headers))
        raise ApiError(response.status, message)

    async def _json(self, *request: Any, **options: Any) -> Json:
        answer: Json = json.loads(await self._send(*request, **options))
        return answer

    async def get(self, kind: Kind, namespace: str, name: str) -> Json | None:
        try:
            return await self._json("GET", kind.path(namespace, name))
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def api_groups(self) -> set[str]:
        """Every account may ask, and a group is listed even while its own server is down."""
        return {group["name"] for group in (await self._json("GET", "/apis"))["groups"]}

    async def list_pages(
        self, kind: Kind, namespace: str | None, selector: Selector, *, metadata_only: bool = False
    ) -> AsyncIterator[tuple[list[Json], int]]:
        """The objects, page by page, with the resource version of the list."""
        headers = {"Accept": _METADATA_ONLY} if metadata_only else {}
        query = {"labelSelector": selector.labels, "fieldSelector": selector.fields, "limit": PAGE_SIZE}
        while True:
            text = await self._send("GET", kind.path(namespace), query=query, headers=headers)
            page = from_json(text)  # quicker than the standard library's, and this is most of an idle operator's work
            yield page["items"] or [], int(page["metadata"]["resourceVersion"])
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def set_status(self, kind: Kind, body: Json, status: Json) -> Json:
        """Only if the object is still `body`. Not by apply, which turns a map that is emptied into null."""
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": body["metadata"]["resourceVersion"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        return await self._json("PATCH", f"{_path_of(kind, body)}/status", patch, headers=_JSON_PATCH)

    async def apply(self, kind: Kind, body: Json) -> Json:
        # With a charset, the client library sends the bytes as they are.
        headers = {"Content-Type": "application/apply-patch+yaml; charset=utf-8"}
        query = {"fieldManager": names.MANAGER, "force": "true"}
        return await self._json("PATCH", _path_of(kind, body), as_yaml(body), query, headers)

    async def overwrite(self, kind: Kind, live: Json, fields: Mapping[str, object]) -> Json:
        """Set fields by their JSON pointers. Unlike an apply, this drops what others have put into them."""
        patch: list[Json] = [{"op": "replace", "path": "/metadata/uid", "value": live["metadata"]["uid"]}]
        patch += [{"op": "add", "path": pointer, "value": value} for pointer, value in fields.items()]
        query = {"fieldManager": names.MANAGER, "fieldValidation": "Strict"}
        return await self._json("PATCH", _path_of(kind, live), patch, query, _JSON_PATCH)

    async def patch(self, kind: Kind, body: Json) -> Json:
        return await self._json("PATCH", _path_of(kind, body), body, headers=_MERGE_PATCH)

    async def create(self, kind: Kind, body: Json, *, dry_run: bool = False) -> Json:
        query = {"dryRun": "All" if dry_run else None}
        return await self._json("POST", kind.path(body["metadata"]["namespace"]), body, query)

    async def replace(self, kind: Kind, body: Json, *, dry_run: bool = False) -> Json:
        return await self._json("PUT", _path_of(kind, body), body, {"dryRun": "All" if dry_run else None})

    async def delete(self, kind: Kind, body: Json) -> Json | None:
        """Delete this object, and never a later one of the same name. Returns it if it is still terminating."""
        try:
            options = {"preconditions": {"uid": body["metadata"]["uid"]}, "propagationPolicy": "Background"}
            answer = await self._json("DELETE", _path_of(kind, body), options)
        except ApiError as error:
            if error.is_outdated:
                return None
            raise
        return answer if "deletionTimestamp" in answer["metadata"] else None

    async def log(self, namespace: str, pod: str, container: str, lines: int, seconds: int = 0, **more: object) -> str:
        query = {"container": container, "sinceSeconds": seconds, "tailLines": lines, "limitBytes": 2**20, **more}
        return (await self._send("GET", f"{POD.path(namespace, pod)}/log", query=query)).decode(errors="replace")


def _retry_after(status: int, headers: Mapping[str, str]) -> float:
    if (asked := headers.get("Retry-After", "")).isdecimal():
        return min(int(asked), MAX_RETRY_AFTER)
    return 1 if status == HTTPStatus.TOO_MANY_REQUESTS else 0


def as_yaml(body: Json) -> bytes:
    """JSON that is also YAML, which has no surrogate pairs, and takes some characters for line breaks."""
    text = json.dumps(body, ensure_ascii=False)
    escaped = re.sub("[\x7f-\ud7ff\ue000-\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)
    return escaped.encode(errors="replace")


def _path_of(kind: Kind, body: Json) -> str:
    return kind.path(body["metadata"]["namespace"], body["metadata"]["name"])
