"""Read s3://, gs:// and az:// sources through obstore."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any
from urllib.parse import unquote

from obstore import exceptions
from obstore.store import AzureStore, GCSStore, S3Store

from triton_operator.agent import errors
from triton_operator.agent.normalize import FileInfo, is_version, normalize
from triton_operator.agent.remote import base, settings
from triton_operator.agent.remote.base import ByteRange, RawListing, SourceAccess, http_error
from triton_operator.api.uris import Uri
from triton_operator.protocol.file_versions import ETAG

_STORES: dict[str, Any] = {
    "s3": (S3Store, settings.s3),
    "gs": (GCSStore, settings.gcs),
    "az": (AzureStore, settings.azure),
}
# These retries cover a dropped connection. Longer waits are left to the Fetcher, which can report them.
_RETRIES = {"max_retries": 2, "retry_timeout": timedelta(seconds=base.CONNECT_TIMEOUT)}
_BAD_TOKEN_CODES = ("InvalidToken", "ExpiredToken", "InvalidTokenId", "InvalidAuthenticationInfo")
# A bucket is only ever read, so these are requests to a cloud's token service or to its instance metadata.
_TOKEN_REQUEST = re.compile(
    r"performing (POST|PUT|token)|/latest/meta-data/|/v[12]/credentials|/computeMetadata/|/oauth2/|TokenRequest"
)


def _strip_paths(message: str, what: Uri) -> str:
    """Remove the user's paths before a message is classified, since one may contain `timeout` or `oauth2/`."""
    bucket = re.compile(rf"/{re.escape(what.top)}[./?]")
    message = re.sub(r"retry_timeout|(?<=\n) *(path|body): .*", "", message)
    message = re.sub(r"https?://\S+", lambda url: "" if bucket.search(unquote(url[0])) else url[0], message)
    return message.replace(f"path {what.path}", "").replace(f"location {what.path}", "")


def _file_info(meta: Any) -> FileInfo:
    if meta["size"] == 0:
        return FileInfo(0, f"{ETAG}empty")
    tag = (meta["e_tag"] or "").removeprefix("W/").strip('"')
    if re.fullmatch(r"(?!0{32})[0-9a-f]{32}(-[0-9]+)?", tag):  # Other ETags, as Azure's, do not identify the content.
        return FileInfo(meta["size"], ETAG + tag)
    return FileInfo(meta["size"], f"{tag} {int(meta['last_modified'].timestamp())}")


@cache
def _open_store(store_class: Any, bucket: str, config: tuple[tuple[str, Any], ...], authorities: str | None) -> Any:
    """URIs in one bucket share a store, with its connections and its copy of the image's CAs."""
    options: dict[str, Any] = {
        "allow_http": True,  # This applies only to an endpoint that starts with http://.
        "connect_timeout": timedelta(seconds=base.CONNECT_TIMEOUT),
        "read_timeout": timedelta(seconds=base.READ_TIMEOUT),
        "timeout": timedelta(days=1),
    }
    if authorities:
        options["root_certificate"] = authorities
    try:
        return store_class(bucket, config=dict(config), client_options=options, retry_config=_RETRIES)
    except (exceptions.BaseError, ValueError):
        cause = "a credential or ca.crt is malformed, or the image has no CA certificates"
        raise settings.StoreSettingsError(cause) from None


class BucketSource:
    """The RemoteSource for an object or a prefix in an object store."""

    def __init__(self, access: SourceAccess) -> None:
        self._access, self._uri = access, access.uri
        self._store_class, read_settings = _STORES[access.uri.scheme]
        self._settings = read_settings(access.secret, os.environ)
        self._has_credentials = bool(settings.CREDENTIALS & self._settings.keys())
        self._store = self._open(self._settings)

    def _open(self, config: settings.Settings) -> Any:
        authorities = settings.ca_certificates(self._access.secret)
        return _open_store(self._store_class, self._uri.top, tuple(config.items()), authorities)

    def list_files(self, only: str | None) -> RawListing:
        try:
            return self._list(only)
        except errors.NoCredentialsError as error:
            if self._has_credentials:
                raise
            # The pod has no identity, but the bucket may be public.
            signed, self._store = self._store, self._open(self._settings | {"skip_signature": True})
            try:
                return self._list(only)
            except errors.SourceError as unsigned:
                self._store = signed
                raise (unsigned if isinstance(unsigned, errors.SourceNotFoundError) else error) from None

    def _list(self, only: str | None) -> RawListing:
        prefix = f"{self._uri.path}/" if self._uri.path else ""
        try:
            with self._store_errors(self._uri):
                objects = (meta for meta in self._objects(only) if meta["path"].startswith(prefix))
                files = normalize(self._uri, ((m["path"].removeprefix(prefix), _file_info(m)) for m in objects))
        except errors.SourceForbiddenError:
            with suppress(errors.SourceError):
                return self._list_single_file()  # This needs no permission to list.
            raise
        return RawListing(files) if files or only else self._list_single_file()

    def _list_single_file(self) -> RawListing:
        if not self._uri.path:
            raise errors.SourceNotFoundError(f"{self._uri} is empty. Fix the URI, or upload the model.")
        with self._store_errors(self._uri):
            return RawListing({"": _file_info(self._store.head(self._uri.path))})

    def _objects(self, only: str | None) -> Iterator[Any]:
        folders = [self._uri.below(only or "").path]
        if only == "":
            top = self._store.list_with_delimiter(self._uri.path or None)
            folders = [folder for folder in top["common_prefixes"] if not is_version(folder.rpartition("/")[2])]
            yield from top["objects"]
            yield from ({"path": folder, "size": 0} for folder in top["common_prefixes"] if folder not in folders)
        for folder in folders:
            for page in self._store.list(folder or None, chunk_size=1000):
                yield from page

    def supports_ranges(self, path: str) -> bool:
        return True

    def read(self, path: str, byte_range: ByteRange | None, file_version: str | None) -> Iterator[bytes]:
        with self._store_errors(file := self._uri.below(path)):
            response = self._store.get(file.path, options={"range": byte_range} if byte_range else {})
            if file_version not in (None, _file_info(response.meta).file_version):
                raise errors.source_changed(file)
            yield from response.stream(base.CHUNK)

    @contextmanager
    def _store_errors(self, what: Uri) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise self._classify(what, error) from None

    def _classify(self, what: Uri, error: Exception) -> errors.SourceError:
        """This goes by the message, because few of obstore's errors have a type, and none of a listing's do."""
        message = _strip_paths(str(error), what)
        status = int(match[1]) if (match := re.search(r"status code: (\d{3})", message)) else None
        code = match[1] if (match := re.search(r"<Code>([A-Za-z.]{1,64})</Code>", message)) else ""
        if _TOKEN_REQUEST.search(message):
            if self._has_credentials and status and status < 500:
                return http_error(self._access, what, 401, "from the token service")
            cause = f"the cloud's token service {f'answered {status}' if status else 'cannot be reached'}"
            return errors.NoCredentialsError(f"{what}: {cause}. {base.credentials_fix(self._access)}. Trying again.")
        if isinstance(error, FileNotFoundError):
            return http_error(self._access, what, 404, code)
        if status:
            return http_error(self._access, what, 403 if code in _BAD_TOKEN_CODES else status, code)
        if "header missing" in message.lower():
            cause = "the store sent no length or no ETag. Store the object without a Content-Encoding"
        elif "redirect without LOCATION" in message:
            cause = "the bucket is in another region. Set AWS_REGION to the bucket's region"
        elif isinstance(error, exceptions.InvalidPathError | ValueError) or "Invalid path" in message:
            cause = "an object's name has an empty, '.' or '..' segment, or a control character. Rename it"
        else:
            return base.network_error(what, message)
        return errors.SourceUnreadableError(f"{what}: {cause}.")
