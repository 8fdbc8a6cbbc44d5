"""Read oci:// sources: a manifest's layers, and the bytes of its blobs. `oci_layers` turns layers into files."""

import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import httpx2

from triton_operator.agent.errors import SourceForbiddenError, SourceUnreadableError, WrongChecksumError
from triton_operator.agent.remote.base import ByteRange, RawListing, SourceAccess, http_error
from triton_operator.agent.remote.settings import StoreSettingsError
from triton_operator.agent.remote.urls import new_client, request_errors
from triton_operator.api.uris import canonical_registry
from triton_operator.registry import CredentialsError, RegistryError, StatusError, WrongDigestError, credentials
from triton_operator.registry.client import Repository, is_plain_http_answer

PLAIN_HTTP_KEY = "PLAIN_HTTP_REGISTRIES"

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class RegistrySource:
    """The RemoteSource for a repository in a registry. Its listing has layers, and it reads a blob by its digest."""

    def __init__(self, access: SourceAccess) -> None:
        self._access, self._uri, self._registry = access, access.uri, access.uri.top.partition("/")[0]
        try:
            found = credentials.from_config(credentials.parse_config(_docker_config(access.secret)), self._uri.top)
        except CredentialsError as error:
            raise StoreSettingsError(str(error)) from None
        self._is_anonymous = found == credentials.ANONYMOUS
        plain = access.secret.get(PLAIN_HTTP_KEY, os.environ.get(PLAIN_HTTP_KEY, "")).replace(",", " ").split()
        is_plain = self._registry in map(canonical_registry, plain)
        self._repository = Repository(new_client(access), self._uri.top, found, plain_http=is_plain)
        self._pinned: RawListing | None = None
        self._begun: dict[str, tuple[ExitStack, httpx2.Response]] = {}

    def list_files(self, only: str | None) -> RawListing:
        """Each artifact lists its source, and a registry may count every request for a manifest as a pull."""
        if self._pinned:
            return self._pinned
        architecture = _ARCHITECTURES.get(platform.machine(), platform.machine())
        with self._errors():
            digest, layers = self._repository.layers(self._access.commit or self._uri.revision, architecture)
        listing = RawListing({}, digest, layers)
        self._pinned = listing if self._access.commit else None
        return listing

    def supports_ranges(self, path: str) -> bool:
        """A registry that does not has begun to send the whole blob, so the next `read` goes on with that answer."""
        with self._errors(), ExitStack() as stack:
            response = stack.enter_context(self._repository.blob(path, (0, 1)))
            if response.status_code != httpx2.codes.PARTIAL_CONTENT:
                self._begun[path] = stack.pop_all(), response
            return response.status_code == httpx2.codes.PARTIAL_CONTENT

    def read(self, path: str, byte_range: ByteRange | None, file_version: str | None) -> Iterator[bytes]:
        stack, begun = self._begun.pop(path, (ExitStack(), None))
        with self._errors(), stack:
            yield from (begun or stack.enter_context(self._repository.blob(path, byte_range))).iter_raw()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        uri, secret = self._uri, self._access.secret_name
        with request_errors(self._access, uri):
            try:
                yield
            except StatusError as error:
                if error.status in (401, 403) and secret and self._is_anonymous:
                    cause = f"access is refused ({error.status}), and Secret {secret} has no credentials for {uri.top}"
                    raise SourceForbiddenError(f"{uri}: {cause}. Add them to its .dockerconfigjson.") from None
                raise http_error(self._access, uri, error.status, error.code) from None
            except RegistryError as error:
                kinds = {WrongDigestError: WrongChecksumError, CredentialsError: SourceForbiddenError}
                raise kinds.get(type(error), SourceUnreadableError)(f"{uri}: {error}.") from None
            except httpx2.ConnectError as error:
                if not is_plain_http_answer(error):
                    raise
                fix = f"To read it over plain HTTP, set {PLAIN_HTTP_KEY} to {self._registry} in the source's Secret"
                raise SourceForbiddenError(f"{uri}: the registry does not answer with TLS. {fix}.") from None


def _docker_config(secret: Mapping[str, str]) -> str:
    if auths := secret.get(".dockercfg"):  # The older type of pull Secret, which OpenShift makes, has only these.
        return f'{{"auths": {auths}}}'
    return secret.get(".dockerconfigjson") or secret.get("config.json", "")
