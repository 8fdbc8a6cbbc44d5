"""Send the distribution API's requests for one repository, with its authentication and its redirects.

Credentials go only to the registry, and to the token server that the registry itself names. Neither they nor a token
follow a redirect to another origin, and they go over plain HTTP only to a registry for which that was chosen.
"""

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import httpx2

from triton_operator.api.uris import DOCKER_HUB
from triton_operator.registry import CredentialsError, RegistryError, StatusError, WrongDigestError, manifests
from triton_operator.registry.credentials import Credentials
from triton_operator.registry.manifests import Layer, digest_of

MAX_REDIRECTS = 10
MAX_INDEX_DEPTH = 3
MAX_ANSWER_SIZE = 2**18  # of a token or an error
PUT_TIMEOUT = httpx2.Timeout(600, connect=30)  # A registry may copy and hash a large blob before it answers.
CLIENT_ID = "triton-operator"

Body = Callable[[], bytes | Iterable[bytes]]  # It is called again when a request must be repeated.


class Repository:
    """A client for one repository, such as registry.example.com/models/ranker. Threads may share it."""

    def __init__(
        self, http: httpx2.Client, repository: str, credentials: Credentials, *, plain_http: bool, push: bool = False
    ) -> None:
        registry, _, name = repository.partition("/")
        host = "registry-1.docker.io" if registry == DOCKER_HUB else registry
        self._url = httpx2.URL(f"{'http' if plain_http else 'https'}://{host}/v2/{name}/")
        self._http, self._credentials = http, credentials
        self._scope = f"repository:{name}:{'pull,push' if push else 'pull'}"
        self._authorization, self._authorizing = "", threading.Lock()

    def layers(self, revision: str, architecture: str) -> tuple[str, tuple[Layer, ...]]:
        """Return the digest that a tag or a digest names, and its layers."""
        data = self._manifest(revision.rpartition("@")[2])
        digest = digest_of(data)
        for _ in range(MAX_INDEX_DEPTH + 1):
            if (entry := manifests.choose_manifest(data, architecture)) is None:
                config = manifests.config_to_check(data)
                return digest, manifests.layers_of(data, self._small_blob(config.digest) if config else None)
            data = self._manifest(entry)
        raise RegistryError(f"it has more than {MAX_INDEX_DEPTH} indexes inside each other. Name a manifest's digest")

    def _manifest(self, reference: str) -> bytes:
        is_digest, accept = ":" in reference, {"Accept": ", ".join(manifests.ACCEPTED_TYPES)}
        with self._request("GET", f"manifests/{reference}", accept, is_verified=is_digest) as response:
            expected = reference if is_digest else response.headers.get("Docker-Content-Digest", "")
            return _verified("manifest", _read(response, manifests.MAX_SIZE), expected)

    def _small_blob(self, digest: str) -> bytes:
        with self.blob(digest) as response:
            return _verified("config", _read(response, manifests.MAX_SIZE), digest)

    @contextmanager
    def blob(self, digest: str, byte_range: tuple[int, int] | None = None) -> Iterator[httpx2.Response]:
        """The caller must verify the bytes. The end of the range is exclusive."""
        headers = {"Range": f"bytes={byte_range[0]}-{byte_range[1] - 1}"} if byte_range else {}
        with self._request("GET", f"blobs/{digest}", headers, is_verified=True) as response:
            yield response

    def has_blob(self, digest: str) -> bool:
        try:
            with self._request("HEAD", f"blobs/{digest}", {}, is_verified=True):
                return True
        except StatusError as error:
            if error.status != httpx2.codes.NOT_FOUND:
                raise
            return False

    def put_blob(self, digest: str, size: int, body: Body) -> None:
        with self._request("POST", "blobs/uploads/", {}) as response:
            upload = self._location(response).copy_add_param("digest", digest)
        self._put(upload, {"Content-Type": "application/octet-stream", "Content-Length": str(size)}, body)

    def put_manifest(self, reference: str, data: bytes) -> None:
        self._put(f"manifests/{reference}", {"Content-Type": manifests.MANIFEST_TYPE}, lambda: data)

    def _put(self, url: str | httpx2.URL, headers: Mapping[str, str], body: Body) -> None:
        with self._request("PUT", url, headers, body) as response:
            if response.status_code != httpx2.codes.CREATED:
                raise StatusError(response.status_code, "instead of 201")

    @contextmanager
    def _request(
        self,
        method: str,
        path: str | httpx2.URL,
        headers: Mapping[str, str],
        body: Body = bytes,
        *,
        is_verified: bool = False,
    ) -> Iterator[httpx2.Response]:
        """`is_verified` says that nobody can alter the answer unnoticed, so that it may come over plain HTTP."""
        url, has_renewed = self._url.join(path), False
        for _ in range(MAX_REDIRECTS + 2):
            is_own, authorization = _origin(url) == _origin(self._url), self._authorization
            request = _new_request(method, url, authorization if is_own else "", headers=headers, content=body())
            if method == "PUT":
                request.extensions["timeout"] = PUT_TIMEOUT.as_dict()
            with closing(self._http.send(request, stream=True, follow_redirects=False)) as response:
                if response.status_code == httpx2.codes.UNAUTHORIZED and is_own and not has_renewed:
                    self._authorize(response, refused=authorization)
                    has_renewed = True
                elif response.has_redirect_location:
                    url = self._location(response, is_verified=is_verified)
                else:
                    _raise_for_status(response)
                    yield response
                    if method != "GET":
                        _read(response, MAX_ANSWER_SIZE)  # Only then is the connection used again.
                    return
        raise RegistryError(f"the registry redirects more than {MAX_REDIRECTS} times. Check its address")

    def _location(self, response: httpx2.Response, *, is_verified: bool = False) -> httpx2.URL:
        url = response.url.join(response.headers.get("Location", "")).copy_with(userinfo=b"")
        if not (url.scheme in ("https", self._url.scheme) or is_verified):
            raise RegistryError("the registry redirects to plain HTTP. Give the registry its https:// address")
        return url

    def _authorize(self, response: httpx2.Response, refused: str) -> None:
        """Answer a challenge. When a token expires under several threads, only the first gets a new one."""
        challenges = ", ".join(response.headers.get_list("WWW-Authenticate"))
        bearer = re.search(r"(?:^|,)\s*bearer\s+(.*)", challenges, re.IGNORECASE)
        with self._authorizing:
            if self._authorization == refused:
                self._authorization = self._bearer(_parameters(bearer[1])) if bearer else self._credentials.basic

    def _bearer(self, challenge: Mapping[str, str]) -> str:
        token = self._credentials.registry_token or self._fetch_token(challenge)
        if not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
            raise CredentialsError("the registry's token is missing or malformed. Check the registry's address")
        return f"Bearer {token}"

    def _fetch_token(self, challenge: Mapping[str, str]) -> Any:
        realm = httpx2.URL(challenge.get("realm", "")).copy_with(userinfo=b"")
        if realm.scheme != "https" and (realm.scheme, realm.host) != (self._url.scheme, self._url.host):
            raise CredentialsError("the registry names a token server without https://. Fix the registry's realm")
        service, scopes = challenge.get("service", ""), sorted({self._scope, *challenge.get("scope", "").split()})
        if refresh_token := self._credentials.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": refresh_token, "client_id": CLIENT_ID}
            request = _new_request("POST", realm, "", data=grant | {"service": service, "scope": " ".join(scopes)})
        else:
            url = realm.copy_merge_params({"service": service, "scope": scopes})
            request = _new_request("GET", url, self._credentials.basic)
        with closing(self._http.send(request, stream=True, follow_redirects=False)) as response:
            if response.status_code in (httpx2.codes.BAD_REQUEST, httpx2.codes.UNAUTHORIZED):  # OAuth answers 400.
                raise StatusError(httpx2.codes.UNAUTHORIZED.value, "from its token server")
            _raise_for_status(response)
            answer = _json_object(_read(response, MAX_ANSWER_SIZE))
        return answer.get("token") or answer.get("access_token")


def is_plain_http_answer(error: Exception) -> bool:
    """Whether a server has answered a TLS handshake with text. The words depend on the version of OpenSSL."""
    return bool(re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE|record layer failure", str(error)))


def _new_request(
    method: str, url: httpx2.URL, authorization: str, headers: Mapping[str, str] | None = None, **body: Any
) -> httpx2.Request:
    """A request that the client had built would carry its cookies."""
    own = {"User-Agent": CLIENT_ID, "Accept-Encoding": "identity"}
    own |= {"Authorization": authorization} if authorization else {}
    return httpx2.Request(method, url, headers={**own, **(headers or {})}, **body)


def _origin(url: httpx2.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def _parameters(challenge: str) -> dict[str, str]:
    """The first of each name counts, because another challenge may follow."""
    pairs = re.findall(r'\b(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]*))', challenge)
    return {name.lower(): quoted or bare for name, quoted, bare in reversed(pairs)}


def _read(response: httpx2.Response, limit: int) -> bytes:
    data = bytearray()
    for chunk in response.iter_raw():
        data += chunk
        if len(data) > limit:
            raise RegistryError(f"the registry's answer has more than {limit // 1024} KiB. Check its address")
    return bytes(data)


def _json_object(data: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(data))
    except (RecursionError, TypeError, ValueError):
        return {}


def _raise_for_status(response: httpx2.Response) -> None:
    if not response.is_success:
        code = re.search(rb'"code"\s*:\s*"([A-Z_]{1,40})"', next(response.iter_raw(), b""))
        raise StatusError(response.status_code, code[1].decode() if code else "")


def _verified(what: str, data: bytes, expected: str) -> bytes:
    if re.fullmatch("sha256:[0-9a-f]{64}", expected) and (actual := digest_of(data)) != expected:
        raise WrongDigestError(f"its {what} has the digest {actual}, not {expected}. Push it again")
    return data
