"""Ask one sibling about an artifact, and get its list and files. http.client uses no proxy and follows no redirect."""

import hashlib
import json
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

from triton_operator.agent.mirrors import StagedFiles
from triton_operator.api import names
from triton_operator.protocol import transfers
from triton_operator.protocol.siblings import MAX_LIST_BYTES
from triton_operator.protocol.transfers import ArtifactState, Authorization

CONNECT_TIMEOUT = 2.0  # This is long enough for one lost packet.
READ_TIMEOUT = 5.0
MIN_RATE = 2**20  # A sibling may fall READ_TIMEOUT behind this many bytes a second.
MAX_STATE_BYTES = 2**20


class SiblingError(Exception):
    """A sibling did not give what it was asked for."""


class SiblingTimeoutError(SiblingError):
    """A sibling does not answer, or answers too slowly."""


class SiblingBusyError(SiblingError):
    """A sibling is serving others."""


class _MinRateSocket(socket.socket):
    """A socket whose reads time out if the peer trickles, in the headers as in the body."""

    _time_left = READ_TIMEOUT

    def credit(self, count: int) -> None:
        self._time_left = min(READ_TIMEOUT, self._time_left + count / MIN_RATE)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        if self._time_left <= 0:
            raise TimeoutError
        began, count = time.monotonic(), super().recv_into(*arguments, **options)
        self._time_left -= time.monotonic() - began
        self.credit(count)
        return count


class SiblingClient:
    """The client for one sibling's agent. Every failure of that sibling is a SiblingError."""

    def __init__(self, address: str, key: str) -> None:
        self.address, self.key, self._challenge = address, key, "unknown"

    def state(self, artifact: str) -> ArtifactState:
        with self._post(artifact, transfers.STATE) as (response, _):
            return ArtifactState.model_validate_json(_body(response, MAX_STATE_BYTES))

    def checksum_list(self, artifact: str) -> bytes:
        with self._post(artifact, transfers.LIST) as (response, _):
            return _body(response, MAX_LIST_BYTES)

    def fill(self, files: StagedFiles) -> None:
        sizes = {path: file.size for path, file in files.missing.items()}
        body = json.dumps(sizes, ensure_ascii=False).encode()
        with self._post(files.request.id, transfers.FILES, body) as (response, peer):
            for path in sizes:
                if not files.write(path, response):
                    raise SiblingError(f"{path} is cut short or has a wrong checksum")
                peer.credit(transfers.FILE_COST)

    @contextmanager
    def part(self, artifact: str, path: str, start: int, end: int) -> Iterator[HTTPResponse]:
        with self._post(artifact, transfers.PART, json.dumps([path, start, end]).encode()) as (response, _):
            yield response

    @contextmanager
    def _post(self, artifact: str, route: str, body: bytes = b"") -> Iterator[tuple[HTTPResponse, _MinRateSocket]]:
        path = f"{transfers.ARTIFACTS_PATH}/{artifact}/{route}"
        try:
            for is_last_try in (False, True):
                with self._connect() as peer, closing(self._send(peer, path, body)) as response:
                    if response.status == HTTPStatus.OK:
                        yield response, peer
                        return
                    if response.status != HTTPStatus.UNAUTHORIZED or is_last_try:
                        is_busy = response.status == HTTPStatus.SERVICE_UNAVAILABLE
                        raise (SiblingBusyError if is_busy else SiblingError)(f"it answered {response.status}")
                    self._challenge = response.headers.get(transfers.CHALLENGE_HEADER, "")
        except TimeoutError:
            raise SiblingTimeoutError("it does not answer, or is too slow") from None
        except (OSError, HTTPException, ValueError) as error:
            raise SiblingError(f"the request failed with {type(error).__name__}") from None

    def _connect(self) -> _MinRateSocket:
        connected = socket.create_connection((self.address, names.AGENT_PORT), CONNECT_TIMEOUT)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (peer := _MinRateSocket(fileno=connected.detach())).settimeout(READ_TIMEOUT)
        return peer

    def _send(self, peer: socket.socket, path: str, body: bytes) -> HTTPResponse:
        unsigned = Authorization(self._challenge, secrets.token_hex(16), hashlib.sha256(body).hexdigest())
        connection = HTTPConnection(self.address, names.AGENT_PORT)
        connection.sock = peer
        connection.request("POST", path, body, {"Authorization": str(unsigned.signed(self.key, path, len(body)))})
        return connection.getresponse()


def _body(response: HTTPResponse, limit: int) -> bytes:
    if response.length is None or response.length > limit:
        raise SiblingError(f"its answer has no length, or more than {limit} bytes")
    return response.read()
