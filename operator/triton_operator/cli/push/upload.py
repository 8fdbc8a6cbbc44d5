"""Upload a folder's layers and its manifest."""

import re
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import httpx2

from triton_operator.agent.remote.base import CHUNK, CONNECT_TIMEOUT, READ_TIMEOUT, network_cause
from triton_operator.api import uris
from triton_operator.api.base import readable_size
from triton_operator.cli import output
from triton_operator.cli.output import CommandError
from triton_operator.cli.push import layers
from triton_operator.cli.push.login import find_credentials
from triton_operator.registry import RegistryError, StatusError, manifests
from triton_operator.registry.client import Body, Repository, is_plain_http_answer
from triton_operator.registry.manifests import EMPTY_CONFIG, Layer, digest_of

T = TypeVar("T")

THREADS = 5
RETRY_DELAYS = (1, 4, 16)
PROGRESS_SIZE = 2**20  # Smaller layers get no line of their own.


class Target:
    """A tag in a registry, with the user's credentials for it."""

    def __init__(self, uri: uris.Uri, repository: Repository) -> None:
        self._uri, self._repository, self._stopped = uri, repository, threading.Event()

    @classmethod
    def of(cls, text: str, config_file: Path | None, ca_file: Path | None, *, plain_http: bool) -> "Target":
        uri = uris.parse(text) if re.fullmatch(uris.PATTERN, text) else None
        if uri is None or not uri.is_oci or uri.path or ":" in uri.revision:
            form = "oci://REGISTRY/REPO:TAG, with the repository in lower case, and no user, digest or path"
            raise CommandError(f"the URI is not one that can be pushed to. Write {form}.")
        tls = ssl.create_default_context()
        try:
            if ca_file:
                tls.load_verify_locations(ca_file)
        except ssl.SSLError:
            raise CommandError(f"{ca_file} has no certificate. Give --ca-file a PEM file.") from None
        http = httpx2.Client(verify=tls, timeout=httpx2.Timeout(READ_TIMEOUT, connect=CONNECT_TIMEOUT))
        with _errors(uri):
            found = find_credentials(uri.top, config_file)
            return cls(uri, Repository(http, uri.top, found, plain_http=plain_http, push=True))

    def push(self, folder: Path, sizes: Mapping[str, int]) -> uris.Uri:
        """Return the pinned URI. The tag moves last, so a push that fails leaves it as it was."""
        plan = layers.plan(sizes)
        _check_manifest_size(folder, plan)
        with _errors(self._uri), TemporaryDirectory() as scratch, self._threads() as threads:
            self._upload(Layer(digest_of(EMPTY_CONFIG), len(EMPTY_CONFIG)), lambda: EMPTY_CONFIG)  # This fails early.
            builds = [threads.submit(layers.build, folder, *each, Path(scratch)) for each in plan.items()]
            built = [build.result() for build in builds]
            unique = {layer.digest: (layer, partial(self._chunks, blob, layer.size)) for layer, blob in built}
            uploads = {threads.submit(self._upload, *each): each[0] for each in unique.values()}
            sent = [uploads[upload].size for upload in as_completed(uploads) if upload.result()]
            manifest = manifests.artifact_manifest(layer for layer, _ in built)
            self._with_retries(partial(self._repository.put_manifest, self._uri.revision, manifest))
        output.info(f"Uploaded {len(sent)} of {len(built)} layers ({readable_size(sum(sent))}).", err=True)
        return replace(self._uri, revision=f"{self._uri.revision}@{digest_of(manifest)}")

    @contextmanager
    def _threads(self) -> Iterator[ThreadPoolExecutor]:
        """After an error or Ctrl-C, no job starts, and the running uploads end at their next chunk."""
        threads = ThreadPoolExecutor(THREADS)
        try:
            yield threads
        finally:
            self._stopped.set()
            threads.shutdown(cancel_futures=True)

    def _upload(self, layer: Layer, body: Body) -> bool:
        """Return whether the repository lacked it."""

        def upload() -> bool:
            if self._repository.has_blob(layer.digest):
                return False
            if layer.size >= PROGRESS_SIZE:
                output.info(f"Uploading {layer.title} ({readable_size(layer.size)})", err=True)
            self._repository.put_blob(layer.digest, layer.size, body)
            return True

        return self._with_retries(upload)

    def _with_retries(self, request: Callable[[], T]) -> T:
        for delay in RETRY_DELAYS:
            try:
                return request()
            except (httpx2.TransportError, StatusError) as error:
                if not _is_temporary(error) or self._stopped.wait(delay):
                    raise
        return request()

    def _chunks(self, blob: Path, size: int) -> Iterator[bytes]:
        with blob.open("rb") as reader:
            while chunk := reader.read(CHUNK):
                if (size := size - len(chunk)) < 0 or self._stopped.is_set():
                    break
                yield chunk
        if size:
            raise CommandError(f"{blob} changed while it was being pushed. Push again.")


def _check_manifest_size(folder: Path, plan: Mapping[str, object]) -> None:
    largest = (Layer(digest_of(b""), 2**40, manifests.LayerKind.FOLDER, title) for title in plan)
    if len(manifests.artifact_manifest(largest)) > manifests.MAX_SIZE:
        cause = f"needs {len(plan)} layers, which do not fit in a manifest of 4 MiB"
        raise CommandError(f"{folder} {cause}. Move its small files into one subfolder, where they share a layer.")


def _is_temporary(error: Exception) -> bool:
    if isinstance(error, StatusError):
        return error.status in (408, 429) or error.status >= 500
    return not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)


@contextmanager
def _errors(uri: uris.Uri) -> Iterator[None]:
    registry = uri.top.partition("/")[0]
    try:
        yield
    except StatusError as error:
        fix = "Check that the repository exists, takes OCI artifacts and lets this tag be written, and push again"
        if error.status in (401, 403):
            fix = f"Run `docker login {registry}` or `oras login {registry}`, as a user who may push there"
        elif error.code == "DIGEST_INVALID":
            fix = "A file changed while it was being pushed, so push again"
        raise CommandError(f"{uri}: {error}. {fix}.") from None
    except RegistryError as error:
        raise CommandError(f"{uri}: {error}.") from None
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        cause, fix = network_cause(f"{type(error).__name__} {error}"), "Check the registry's address, and push again"
        if is_plain_http_answer(error):
            cause, fix = "the registry does not answer with TLS", "Pass --plain-http if it has none"
        elif "certificate" in cause:
            cause, fix = "the registry's certificate is not trusted", "Pass its CA with --ca-file"
        raise CommandError(f"{uri}: {cause}. {fix}.") from None
    except OSError as error:
        raise CommandError(f"{error.filename or 'a file'} cannot be pushed: {error.strerror or error}.") from None
