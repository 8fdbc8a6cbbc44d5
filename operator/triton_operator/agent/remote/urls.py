"""Read https:// and http:// sources. A URL is always one file."""

import hashlib
import ssl
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

import httpx2

from triton_operator.agent.errors import (
    RateLimitedError,
    SourceError,
    SourceTooLargeError,
    SourceUnreadableError,
    source_changed,
)
from triton_operator.agent.normalize import FileInfo
from triton_operator.agent.remote import base, settings
from triton_operator.agent.remote.base import ByteRange, RawListing, SourceAccess
from triton_operator.agent.remote.retry_after import seconds_to_wait
from triton_operator.api.uris import Uri
from triton_operator.protocol.file_versions import SHA256

MAX_SIZE_WITHOUT_HEADERS = 2**30
MAX_SIZE_TO_FINISH = 64 * 2**20  # Hanging up wastes what is in the sockets' buffers, which is much of a smaller body.


def _file_versions(response: httpx2.Response) -> Iterator[str]:
    """A listing takes the first. A download may match either, since an answer to HEAD may leave out the ETag."""
    headers = response.headers.get("ETag", "").removeprefix("W/"), response.headers.get("Last-Modified")
    return (f"url {header}" for header in headers if header)


class _TryLaterError(Exception):
    def __init__(self, response: httpx2.Response) -> None:
        self.response = response


def _stop_if_busy(response: httpx2.Response) -> None:
    """huggingface_hub would wait and retry by itself, for any time, and the status could not say why."""
    if response.status_code in (408, 429) or response.status_code >= 500:
        raise _TryLaterError(response)


def new_client(access: SourceAccess) -> httpx2.Client:
    timeout = httpx2.Timeout(base.READ_TIMEOUT, connect=base.CONNECT_TIMEOUT)
    client = httpx2.Client(verify=_tls_context(settings.ca_certificates(access.secret)), follow_redirects=True)
    # The timeout is set in a hook, because huggingface_hub turns a client's own timeout off.
    client.event_hooks = {
        "request": [lambda request: request.extensions.update(timeout=timeout.as_dict())],
        "response": [_stop_if_busy],
    }
    return client


@cache
def _tls_context(authorities: str | None) -> ssl.SSLContext:
    """Clients share it, because each would otherwise take a megabyte for the image's CAs."""
    tls = ssl.create_default_context()
    try:
        if authorities:
            tls.load_verify_locations(cadata=authorities)
    except ssl.SSLError:
        raise settings.StoreSettingsError("ca.crt is not a valid certificate") from None
    return tls


class HttpDownloader:
    """An HTTP client that follows redirects, and drops the Authorization header when one leads to another host."""

    def __init__(self, access: SourceAccess, headers: Mapping[str, str]) -> None:
        self._access, self._headers = access, {**headers, "Accept-Encoding": "identity"}
        self.client = new_client(access)
        self._begun: dict[str, AbstractContextManager[httpx2.Response]] = {}

    @contextmanager
    def get(
        self,
        url: str,
        what: Uri,
        byte_range: ByteRange | None = None,
        method: str = "GET",
        accepted: Collection[int] = (200, 206),
    ) -> Iterator[httpx2.Response]:
        headers = self._headers | ({"Range": f"bytes={byte_range[0]}-{byte_range[1] - 1}"} if byte_range else {})
        with request_errors(self._access, what), self.client.stream(method, url, headers=headers) as response:
            if response.status_code not in accepted:
                raise base.http_error(self._access, what, response.status_code)
            yield response

    def resolve(self, url: str, what: Uri) -> tuple[str, bool]:
        """Follow redirects up to the first other host. Return that URL, and whether it is still on the same host.

        The request names no range, because the URL might then be signed for only that range.
        """
        with request_errors(self._access, what):
            request = self.client.build_request("HEAD", url, headers=self._headers)
            for _ in range(self.client.max_redirects):
                response = self.client.send(request, follow_redirects=False)
                if response.is_error:
                    raise base.http_error(self._access, what, response.status_code)
                if (following := response.next_request) is None:
                    return str(request.url), True
                if (following.url.scheme, following.url.netloc) != (request.url.scheme, request.url.netloc):
                    return str(following.url), False
                request = following
            raise httpx2.TooManyRedirects("", request=request)

    def supports_ranges(self, url: str, what: Uri) -> bool:
        """A server that does not has begun to send the whole file, so the next `read` goes on with that answer."""
        with ExitStack() as stack:
            response = stack.enter_context(self.get(url, what, (0, 1)))
            if response.status_code != 206:
                self._begun[url] = _closing(stack.pop_all(), response)
            return response.status_code == 206

    def read(self, url: str, what: Uri, byte_range: ByteRange | None, file_version: str | None) -> Iterator[bytes]:
        with self._begun.pop(url, None) or self.get(url, what, byte_range) as response:
            if file_version not in (None, *_file_versions(response)):
                raise source_changed(what)
            yield from response.iter_raw()


@contextmanager
def _closing(stack: ExitStack, response: httpx2.Response) -> Iterator[httpx2.Response]:
    with stack:
        yield response


@contextmanager
def request_errors(access: SourceAccess, what: Uri) -> Iterator[None]:
    try:
        yield
    except _TryLaterError as error:
        if error.response.status_code != 429:
            raise base.http_error(access, what, error.response.status_code) from None
        wait = seconds_to_wait(error.response.headers)
        fix = " With HF_TOKEN in a secretRef, the limit is higher." if what.scheme == "hf" and not access.secret else ""
        message = f"{what}: the server's rate limit is reached (429). Trying again after {wait} s.{fix}"
        raise RateLimitedError(message, wait, str(what)) from None
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects):
        raise SourceUnreadableError(f"{what}: the URL, or where it redirects to, is not valid. Fix the URL.") from None
    except httpx2.RequestError as error:
        raise base.network_error(what, f"{type(error).__name__} {error}") from None


class UrlSource:
    """The RemoteSource for a URL."""

    def __init__(self, access: SourceAccess) -> None:
        self._uri, self._sha256, self._body_file = access.uri, access.sha256, access.body_file
        self._url = f"{access.uri}?{access.uri.query}" if access.uri.query else str(access.uri)
        self._http = HttpDownloader(access, settings.http_headers(access.secret))

    def list_files(self, only: str | None) -> RawListing:
        """Find the file's size and version with as little of its body as the server allows."""
        return RawListing({"": self._from_head() or self._from_first_byte() or self._from_whole_file()})

    def _from_head(self) -> FileInfo | None:
        """A URL is signed for one method, and not every server has HEAD. So errors are left for a GET to report."""
        if self._uri.is_signed:
            return None
        try:
            with self._http.get(self._url, self._uri, method="HEAD") as response:
                info = self._from_headers(response)
                return info if info and info.size else None  # Some servers give the length of the empty answer.
        except RateLimitedError:
            raise
        except SourceError:
            return None

    def _from_first_byte(self) -> FileInfo | None:
        with self._http.get(self._url, self._uri, (0, 1), accepted=(200, 206, 416)) as response:
            if response.status_code == 416:  # The file is empty.
                return None
            return self._from_headers(response) if response.status_code == 206 else self._from_body(response)

    def _from_whole_file(self) -> FileInfo:
        with self._http.get(self._url, self._uri) as response:
            return self._from_body(response)

    def _from_headers(self, response: httpx2.Response) -> FileInfo | None:
        if not self._sha256 and any(each.url.scheme != "https" for each in (*response.history, response)):
            raise SourceUnreadableError(f"{self._uri} redirects to plain http://. Give its sha256.")
        header = "Content-Range" if response.status_code == 206 else "Content-Length"
        size, version = response.headers.get(header, "").rpartition("/")[2], next(_file_versions(response), "")
        return FileInfo(int(size), version) if size.isdecimal() and (self._sha256 or version) else None

    def _from_body(self, response: httpx2.Response) -> FileInfo:
        """Without headers, only the body says how much disk the file needs and whether it has changed."""
        assert self._body_file is not None
        (body, space), info = self._body_file, self._from_headers(response)
        if info and info.size > min(space, MAX_SIZE_TO_FINISH):
            return info
        size, hasher = 0, hashlib.sha256()
        with body.open("wb") as writer:
            for chunk in response.iter_raw():
                hasher.update(chunk)
                if (size := size + len(chunk)) > MAX_SIZE_WITHOUT_HEADERS:
                    needed = "a Content-Length, and an ETag or a Last-Modified unless you give sha256"
                    raise SourceTooLargeError(f"{self._uri} is over 1 GiB, so its server must send {needed}.")
                if size <= space:
                    writer.write(chunk)
        if size > space or self._sha256 not in ("", hasher.hexdigest()):
            body.unlink()
        return info or FileInfo(size, SHA256 + hasher.hexdigest())

    def supports_ranges(self, path: str) -> bool:
        return self._http.supports_ranges(self._url, self._uri)

    def read(self, path: str, byte_range: ByteRange | None, file_version: str | None) -> Iterator[bytes]:
        return self._http.read(self._url, self._uri, byte_range, file_version)
