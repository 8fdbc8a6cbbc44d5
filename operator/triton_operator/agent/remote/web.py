"""https:// and http://. A URL is one file."""

import hashlib
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import httpx2

from triton_operator.agent.errors import TooLargeError, UnreadableError, changing
from triton_operator.agent.remote import settings
from triton_operator.agent.remote.base import CONNECT_SECONDS, SILENT_SECONDS, Access, Found, Span, refusal, unreachable
from triton_operator.agent.tidying import Item
from triton_operator.api.uris import Uri
from triton_operator.protocol import file_versions

MOST_UNDESCRIBED = 2**30


def _stamp(response: httpx2.Response) -> str:
    said = response.headers.get("ETag", "").removeprefix("W/") or response.headers.get("Last-Modified")
    return f"url {said}" if said else ""


class Browser:
    """Follows redirects, and leaves the Authorization header behind when one leads to another host."""

    def __init__(self, access: Access, headers: Mapping[str, str]) -> None:
        self._access, self._headers = access, {**headers, "Accept-Encoding": "identity"}
        trust = ssl.create_default_context()
        try:
            if authorities := settings.certificates(access.secret):
                trust.load_verify_locations(cadata=authorities)
        except ssl.SSLError:
            raise settings.SettingsError("ca.crt is damaged") from None
        timeout = httpx2.Timeout(SILENT_SECONDS, connect=CONNECT_SECONDS)
        # As a hook, since huggingface_hub turns a client's own timeout off.
        hooks = {"request": [lambda request: request.extensions.update(timeout=timeout.as_dict())]}
        self.client = httpx2.Client(verify=trust, event_hooks=hooks, follow_redirects=True)

    @contextmanager
    def get(self, url: str, what: Uri, span: Span | None = None) -> Iterator[httpx2.Response]:
        headers = self._headers | ({"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {})
        with self.asking(what), self.client.stream("GET", url, headers=headers) as response:
            if response.status_code not in (200, 206):
                raise refusal(self._access, what, response.status_code)
            yield response

    @contextmanager
    def asking(self, what: Uri) -> Iterator[None]:
        try:
            yield
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects):
            raise UnreadableError(f"{what}: the URL, or where it redirects to, is not valid. Mend it.") from None
        except httpx2.RequestError as error:
            raise unreachable(what, f"{type(error).__name__} {error}") from None

    def takes_spans(self, url: str, what: Uri) -> bool:
        with self.get(url, what, (0, 1)) as response:
            return response.status_code == 206

    def read(self, url: str, what: Uri, span: Span | None, file_version: str | None = None) -> Iterator[bytes]:
        with self.get(url, what, span) as response:
            if file_version not in (None, _stamp(response)):
                raise changing(what)
            yield from response.iter_raw()


class Url:
    def __init__(self, access: Access) -> None:
        self._uri, self._sha256 = access.uri, access.sha256
        self._url = f"{access.uri}?{access.uri.query}" if access.uri.query else str(access.uri)
        self._browser = Browser(access, settings.web_headers(access.secret))

    def look(self, artifact: str | None) -> Found:
        """With a GET that is dropped, since a URL is signed for one method."""
        with self._browser.get(self._url, self._uri) as response:
            if not self._sha256 and any(each.url.scheme != "https" for each in (*response.history, response)):
                raise UnreadableError(f"{self._uri} redirects to plain http://. Give its sha256.")
            length = response.headers.get("Content-Length", "")
            described = length.isdecimal() and (self._sha256 or _stamp(response))
            return Found({"": Item(int(length), _stamp(response)) if described else self._measured(response)})

    def _measured(self, response: httpx2.Response) -> Item:
        """Without this, nobody could check for room, or tell when the file changes."""
        size, hasher = 0, hashlib.sha256()
        for chunk in response.iter_raw():
            hasher.update(chunk)
            if (size := size + len(chunk)) > MOST_UNDESCRIBED:
                raise TooLargeError(
                    f"{self._uri} is over 1 GiB, so its server must send a Content-Length, and an ETag or a "
                    "Last-Modified unless you give sha256."
                )
        return Item(size, file_versions.SHA256 + hasher.hexdigest())

    def takes_spans(self, path: str) -> bool:
        return self._browser.takes_spans(self._url, self._uri)

    def read(self, path: str, span: Span | None, file_version: str | None) -> Iterator[bytes]:
        return self._browser.read(self._url, self._uri, span, file_version)
