"""Read https:// and http:// sources. A URL is always one file."""

import hashlib
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import httpx2

from triton_operator.agent.errors import RateLimitedError, SourceTooLargeError, SourceUnreadableError, source_changed
from triton_operator.agent.normalize import FileInfo
from triton_operator.agent.remote import base, settings
from triton_operator.agent.remote.base import ByteRange, RawListing, SourceAccess
from triton_operator.agent.remote.retry_after import seconds_to_wait
from triton_operator.api.uris import Uri
from triton_operator.protocol.file_versions import SHA256

MAX_SIZE_WITHOUT_HEADERS = 2**30


def _file_version(response: httpx2.Response) -> str:
    header = response.headers.get("ETag", "").removeprefix("W/") or response.headers.get("Last-Modified")
    return f"url {header}" if header else ""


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

    @contextmanager
    def get(self, url: str, what: Uri, byte_range: ByteRange | None = None) -> Iterator[httpx2.Response]:
        headers = self._headers | ({"Range": f"bytes={byte_range[0]}-{byte_range[1] - 1}"} if byte_range else {})
        with request_errors(self._access, what), self.client.stream("GET", url, headers=headers) as response:
            if response.status_code not in (200, 206):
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
        with self.get(url, what, (0, 1)) as response:
            return response.status_code == 206

    def read(self, url: str, what: Uri, byte_range: ByteRange | None, file_version: str | None) -> Iterator[bytes]:
        with self.get(url, what, byte_range) as response:
            if file_version not in (None, _file_version(response)):
                raise source_changed(what)
            yield from response.iter_raw()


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
        self._uri, self._sha256 = access.uri, access.sha256
        self._url = f"{access.uri}?{access.uri.query}" if access.uri.query else str(access.uri)
        self._http = HttpDownloader(access, settings.http_headers(access.secret))

    def list_files(self, only: str | None) -> RawListing:
        """This starts a GET instead of sending a HEAD, because a URL is signed for one method."""
        with self._http.get(self._url, self._uri) as response:
            if not self._sha256 and any(each.url.scheme != "https" for each in (*response.history, response)):
                raise SourceUnreadableError(f"{self._uri} redirects to plain http://. Give its sha256.")
            length, version = response.headers.get("Content-Length", ""), _file_version(response)
            has_headers = length.isdecimal() and (self._sha256 or version)
            return RawListing({"": FileInfo(int(length), version) if has_headers else self._measure(response)})

    def _measure(self, response: httpx2.Response) -> FileInfo:
        """Read the whole body, as the only way left to check for disk space and to notice when the file changes."""
        size, hasher = 0, hashlib.sha256()
        for chunk in response.iter_raw():
            hasher.update(chunk)
            if (size := size + len(chunk)) > MAX_SIZE_WITHOUT_HEADERS:
                needed = "a Content-Length, and an ETag or a Last-Modified unless you give sha256"
                raise SourceTooLargeError(f"{self._uri} is over 1 GiB, so its server must send {needed}.")
        return FileInfo(size, SHA256 + hasher.hexdigest())

    def supports_ranges(self, path: str) -> bool:
        return self._http.supports_ranges(self._url, self._uri)

    def read(self, path: str, byte_range: ByteRange | None, file_version: str | None) -> Iterator[bytes]:
        return self._http.read(self._url, self._uri, byte_range, file_version)
