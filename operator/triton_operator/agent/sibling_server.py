"""Serve the store's artifacts to the pod's siblings, without taking much CPU time from Triton."""

import hashlib
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import BinaryIO

from triton_operator.agent.checksums import lower_priority
from triton_operator.agent.errors import SourceError
from triton_operator.agent.loop import Agent
from triton_operator.agent.normalize import check_path
from triton_operator.protocol import transfers
from triton_operator.protocol.siblings import MAX_LIST_BYTES
from triton_operator.protocol.transfers import ArtifactState, Authorization

MAX_TRANSFERS = 2  # The other siblings wait, and then get the files from those that have finished.
CPU_SHARE = 0.025  # A pod that gets requests serves with this share of the CPUs at most.
MAX_NONCES = 4096
PIECE_SIZE = 4 * 2**20
SMALL_FILE = 2**16  # Such files are sent together, as a system call and a packet for each would cost more than a copy.


class SiblingServer:
    """The routes below ARTIFACTS_PATH. The status server gives each request a thread, which ends with it."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._lock = agent, threading.Lock()
        self._challenge, self._nonces = secrets.token_hex(16), set[str]()
        self._transfers = self._served = 0

    @property
    def _gets_requests(self) -> bool:
        return self._agent.state_file.state.required is not None and not self._agent.health.is_idle

    @property
    def _is_full(self) -> bool:
        """Two transfers that divide CPU_SHARE would both end late, where one could have begun to serve others."""
        return self._transfers >= (1 if self._gets_requests else MAX_TRANSFERS)

    def handle(self, request: BaseHTTPRequestHandler) -> None:
        with suppress(OSError, ValueError, SourceError):  # The sibling sees the connection end, and asks another.
            if (body := self._authorized_body(request)) is None:
                _answer(request, HTTPStatus.UNAUTHORIZED, 0, {transfers.CHALLENGE_HEADER: self._challenge})
                return
            artifact, _, route = request.path.removeprefix(f"{transfers.ARTIFACTS_PATH}/").partition("/")
            state = self._state(artifact)
            if route == transfers.STATE:
                _answer(request, HTTPStatus.OK, len(text := state.model_dump_json(by_alias=True).encode()))
                request.wfile.write(text)
            elif route == transfers.LIST and state.list_digest:
                with self._agent.store.checksums_file(artifact).open("rb") as file:
                    _answer(request, HTTPStatus.OK, os.fstat(file.fileno()).st_size)
                    request.connection.sendfile(file)
            elif route == transfers.FILES and state.list_digest:
                sizes = json.loads(body)
                self._transfer(request, sum(sizes.values()), self._send_files(request.connection, artifact, sizes))
            elif route == transfers.PART and (state.list_digest or state.partial):
                path, start, end = json.loads(body)
                self._transfer(request, end - start, self._send_part(request.connection, artifact, path, start, end))
            else:
                _answer(request, HTTPStatus.NOT_FOUND, 0)

    def _authorized_body(self, request: BaseHTTPRequestHandler) -> bytes | None:
        given = Authorization.parse(request.headers.get("Authorization", ""))
        length = int(request.headers.get("Content-Length", 0))
        if not (given and given.is_signed(self._agent.config.agent_key, request.path, length)):
            return None
        with self._lock:
            if given.challenge != self._challenge or given.nonce in self._nonces or not 0 <= length <= MAX_LIST_BYTES:
                return None
            self._nonces.add(given.nonce)
            if len(self._nonces) >= MAX_NONCES:
                self._challenge, self._nonces = secrets.token_hex(16), set()
        body = request.rfile.read(length)
        return body if hashlib.sha256(body).hexdigest() == given.body_sha256 else None

    def _state(self, artifact: str) -> ArtifactState:
        list_digest = self._agent.fetcher.checksummer.digest(artifact)
        download = self._agent.fetcher.partial_download(artifact)
        return ArtifactState(
            list_digest=list_digest,
            partial=download.files() if download and not list_digest else {},
            busy=self._is_full,
            progress=self._agent.status.fetched + self._agent.fetcher.listing_reports + self._served,
        )

    def _transfer(self, request: BaseHTTPRequestHandler, length: int, pieces: Iterator[int]) -> None:
        """`pieces` sends the body, and yields the cost of each piece, in bytes."""
        with self._lock:
            if self._is_full:
                _answer(request, HTTPStatus.SERVICE_UNAVAILABLE, 0)
                return
            self._transfers += 1
        try:
            lower_priority()
            _answer(request, HTTPStatus.OK, length)
            cpu_time = time.thread_time()
            for cost in pieces:
                self._served += cost
                self._pause(time.thread_time() - cpu_time)
                cpu_time = time.thread_time()
        finally:
            with self._lock:
                self._transfers -= 1

    def _send_files(self, connection: socket.socket, artifact: str, sizes: Mapping[str, int]) -> Iterator[int]:
        batch, cost = bytearray(), 0
        for path, size in sizes.items():
            check_path(artifact, path)
            with self._agent.store.open(artifact, path) as file:
                if is_small := size <= SMALL_FILE:
                    batch += file.read(size)
                    cost += size + transfers.FILE_COST
                if not is_small or cost >= PIECE_SIZE:
                    connection.sendall(batch)
                    yield cost
                    batch, cost = bytearray(), 0
                if not is_small:
                    yield from _send_range(connection, file, 0, size)
        connection.sendall(batch)

    def _send_part(self, connection: socket.socket, artifact: str, path: str, start: int, end: int) -> Iterator[int]:
        check_path(artifact, path)
        download = self._agent.fetcher.partial_download(artifact)
        with download.open(path) if download else self._agent.store.open(artifact, path) as file:
            yield from _send_range(connection, file, start, end)

    def _pause(self, cpu_time: float) -> None:
        """A thread's priority counts only inside its container, so it is this pause that leaves the CPUs to Triton."""
        if self._gets_requests:
            cpus = CPU_SHARE * len(os.sched_getaffinity(0)) / self._transfers
            time.sleep(max(0, cpu_time / cpus - cpu_time))


def _send_range(connection: socket.socket, file: BinaryIO, start: int, end: int) -> Iterator[int]:
    for offset in range(start, end, PIECE_SIZE):
        yield connection.sendfile(file, offset, min(PIECE_SIZE, end - offset))


def _answer(
    request: BaseHTTPRequestHandler, status: HTTPStatus, length: int, headers: Mapping[str, str] | None = None
) -> None:
    request.send_response(status)
    for name, value in {"Content-Length": str(length), **(headers or {})}.items():
        request.send_header(name, value)
    request.end_headers()
