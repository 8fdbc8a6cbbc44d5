"""s3://, gs:// and az://, through obstore."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from urllib.parse import unquote

from obstore import exceptions
from obstore.store import AzureStore, GCSStore, S3Store

from triton_operator.agent.errors import (
    ForbiddenError,
    NoCredentialsError,
    NotFoundError,
    SourceError,
    UnreadableError,
    changing,
)
from triton_operator.agent.remote import settings
from triton_operator.agent.remote.base import (
    CHUNK,
    CONNECT_SECONDS,
    SILENT_SECONDS,
    Access,
    Found,
    Span,
    mend_credentials,
    refusal,
    unreachable,
)
from triton_operator.agent.tidying import Item, is_version, tidy
from triton_operator.api.uris import Uri
from triton_operator.protocol import file_versions

_KINDS: dict[str, Any] = {
    "s3": (S3Store, settings.s3),
    "gs": (GCSStore, settings.gcs),
    "az": (AzureStore, settings.azure),
}
# Enough to ride out a dropped connection. Longer waits are the agent's, which can report them.
_RETRIES = {"max_retries": 2, "retry_timeout": timedelta(seconds=CONNECT_SECONDS)}
_BAD_KEY_CODES = ("InvalidToken", "ExpiredToken", "InvalidTokenId", "InvalidAuthenticationInfo")
# A bucket is only ever read, so these are requests to a token service: a cloud's own, or instance metadata.
_ASKS_FOR_IDENTITY = re.compile(
    r"performing (POST|PUT|token)|/latest/meta-data/|/v[12]/credentials|/computeMetadata/|/oauth2/|TokenRequest"
)


def _without_names(said: str, what: Uri) -> str:
    """A model may be called `timeout`, or lie under `oauth2/`."""
    ours = re.compile(rf"/{re.escape(what.top)}[./?]")
    said = re.sub(r"retry_timeout|(?<=\n) *(path|body): .*", "", said)
    said = re.sub(r"https?://\S+", lambda url: "" if ours.search(unquote(url[0])) else url[0], said)
    return said.replace(f"path {what.path}", "").replace(f"location {what.path}", "")


def _item(meta: Any) -> Item:
    if meta["size"] == 0:
        return Item(0, f"{file_versions.ETAG}empty")
    tag = (meta["e_tag"] or "").removeprefix("W/").strip('"')
    if re.fullmatch(r"(?!0{32})[0-9a-f]{32}(-[0-9]+)?", tag):
        return Item(meta["size"], file_versions.ETAG + tag)
    return Item(meta["size"], f"{tag} {int(meta['last_modified'].timestamp())}")  # as Azure's, which name no content


class Bucket:
    def __init__(self, access: Access) -> None:
        self._access, self._uri = access, access.uri
        self._kind, read_settings = _KINDS[access.uri.scheme]
        self._settings = read_settings(access.secret, os.environ)
        self._store = self._open(self._settings)

    def _open(self, config: settings.Settings) -> Any:
        options: dict[str, Any] = {
            "allow_http": True,  # which it uses only for an endpoint that says so
            "connect_timeout": timedelta(seconds=CONNECT_SECONDS),
            "read_timeout": timedelta(seconds=SILENT_SECONDS),
            "timeout": timedelta(days=1),
        }
        if authorities := settings.certificates(self._access.secret):
            options["root_certificate"] = authorities
        try:
            return self._kind(self._uri.top, config=config, client_options=options, retry_config=_RETRIES)
        except (exceptions.BaseError, ValueError):
            raise settings.SettingsError("a key or ca.crt is malformed, or the image has no CA certificates") from None

    def look(self, artifact: str | None) -> Found:
        try:
            return self._look(artifact)
        except NoCredentialsError as error:
            if settings.CREDENTIALS & self._settings.keys():
                raise
            # With no identity, the bucket may still be public.
            signed, self._store = self._store, self._open(self._settings | {"skip_signature": True})
            try:
                return self._look(artifact)
            except SourceError as unsigned:
                self._store = signed
                raise (unsigned if isinstance(unsigned, NotFoundError) else error) from None

    def _look(self, artifact: str | None) -> Found:
        prefix = f"{self._uri.path}/" if self._uri.path else ""
        try:
            with self._asking(self._uri):
                objects = (meta for meta in self._objects(artifact) if meta["path"].startswith(prefix))
                items = tidy(self._uri, ((meta["path"].removeprefix(prefix), _item(meta)) for meta in objects))
        except ForbiddenError:
            with suppress(SourceError):
                return self._lone_file()  # which takes no right to list
            raise
        return Found(items) if items or artifact else self._lone_file()

    def _lone_file(self) -> Found:
        if not self._uri.path:
            raise NotFoundError(f"{self._uri} is empty. Mend the URI, or upload the model.")
        with self._asking(self._uri):
            return Found({"": _item(self._store.head(self._uri.path))})

    def _objects(self, artifact: str | None) -> Iterator[Any]:
        folders = [self._uri.below(artifact or "").path]
        if artifact == "":
            top = self._store.list_with_delimiter(self._uri.path or None)
            folders = [folder for folder in top["common_prefixes"] if not is_version(folder.rpartition("/")[2])]
            yield from top["objects"]
            yield from ({"path": folder, "size": 0} for folder in top["common_prefixes"] if folder not in folders)
        for folder in folders:
            for page in self._store.list(folder or None, chunk_size=1000):
                yield from page

    def takes_spans(self, path: str) -> bool:
        return True

    def read(self, path: str, span: Span | None, file_version: str | None) -> Iterator[bytes]:
        file = self._uri.below(path)
        with self._asking(file):
            answer = self._store.get(file.path, options={"range": span} if span else {})
            if file_version not in (None, _item(answer.meta).file_version):
                raise changing(file)
            yield from answer.stream(CHUNK)

    @contextmanager
    def _asking(self, what: Uri) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise self._explained(what, error) from None

    def _explained(self, what: Uri, error: Exception) -> SourceError:
        """obstore gives a type to few of its errors, and to none of a listing's."""
        said = _without_names(str(error), what)
        status = re.search(r"status code: (\d{3})", said)
        code = re.search(r"<Code>([A-Za-z.]{1,64})</Code>", said)
        if _ASKS_FOR_IDENTITY.search(said):
            if settings.CREDENTIALS & self._settings.keys() and status and int(status[1]) < 500:
                return refusal(self._access, what, 401, "from the token service")
            answer = f"answered {status[1]}" if status else "cannot be reached"
            cause = f"the service that gives out tokens {answer}"
            return NoCredentialsError(f"{what}: {cause}. {mend_credentials(self._access)}. Trying again.")
        if isinstance(error, FileNotFoundError):
            return refusal(self._access, what, 404, code[1] if code else "")
        if status:
            number = 403 if code and code[1] in _BAD_KEY_CODES else int(status[1])
            return refusal(self._access, what, number, code[1] if code else "")
        if "header missing" in said.lower():
            return UnreadableError(f"{what} comes without a length or an ETag. Store it without a Content-Encoding.")
        if "redirect without LOCATION" in said:
            return UnreadableError(f"{what}: the bucket is in another region. Name that in AWS_REGION.")
        if isinstance(error, exceptions.InvalidPathError | ValueError) or "Invalid path" in said:
            cause = "an object's name has an empty, '.' or '..' segment, or a control character"
            return UnreadableError(f"{what}: {cause}. Rename it.")
        return unreachable(what, said)
