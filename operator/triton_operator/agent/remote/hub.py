"""Read hf:// sources. huggingface_hub only finds the commit, the files and their URLs.

Its downloads are not used, because they keep a second copy in a cache and take more memory than a sidecar has.
The hub limits the number of resolve requests, so the pieces of a large file all go to the URL that one request gave.
"""

import os
import threading
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RemoteEntryNotFoundError
from huggingface_hub.hf_api import RepoFile

from triton_operator.agent.errors import SourceError, SourceNotFoundError, SourceUnreadableError
from triton_operator.agent.normalize import FileInfo, FileMap, normalize
from triton_operator.agent.remote import settings
from triton_operator.agent.remote.base import ByteRange, RawListing, SourceAccess, http_error
from triton_operator.agent.remote.urls import HttpDownloader, new_client, request_errors
from triton_operator.protocol.file_versions import GIT, SHA256

T = TypeVar("T")


class _Resolved(NamedTuple):
    url: str
    client: HttpDownloader


class HubSource:
    """The RemoteSource for a file or a folder in a Hugging Face repository."""

    def __init__(self, access: SourceAccess) -> None:
        self._access, self._uri = access, access.uri
        config = settings.hub(access.secret, os.environ)
        token = config.get("token", False)
        self._api = huggingface_hub.HfApi(endpoint=config.get("endpoint"), token=token)
        self._http = HttpDownloader(access, {"Authorization": f"Bearer {token}"} if token else {})
        self._cdn = HttpDownloader(access, {})
        self._resolved: dict[str, _Resolved] = {}
        self._resolving = threading.Lock()

    def list_files(self, only: str | None) -> RawListing:
        # The library has one client for the whole process, which must trust this Secret's CA.
        huggingface_hub.set_client_factory(lambda: new_client(self._access))
        try:
            with request_errors(self._access, self._uri):
                commit = self._access.commit or self._find_commit()
                files = self._list_folder(commit) or self._list_single_file(commit)
        except HFValidationError:
            raise SourceUnreadableError(f"{self._uri}: the repository's name is not valid. Fix the URI.") from None
        except HfHubHTTPError as error:
            status = error.response.status_code
            hint = "for a repository that is private, gated or missing" if status in (401, 403) else ""
            raise http_error(self._access, self._uri, status, hint) from None
        if not files:
            raise SourceNotFoundError(f"{self._uri} does not exist in commit {commit}. Fix the URI.")
        return RawListing(files, commit)

    def _find_commit(self) -> str:
        """Without `expand`, the answer would list every file of the repository."""
        return (
            self._api.model_info(self._uri.top, revision=unquote(self._uri.revision) or None, expand=["sha"]).sha or ""
        )

    def _tree(self, folder: str, commit: str, *, recursive: bool) -> Iterator[tuple[str, FileInfo]]:
        try:
            for file in self._api.list_repo_tree(self._uri.top, folder, revision=commit, recursive=recursive):
                if isinstance(file, RepoFile):
                    yield file.path, FileInfo(file.size, SHA256 + file.lfs.sha256 if file.lfs else GIT + file.blob_id)
        except RemoteEntryNotFoundError:
            return

    def _list_folder(self, commit: str) -> FileMap:
        prefix = f"{self._uri.path}/" if self._uri.path else ""
        files = self._tree(self._uri.path, commit, recursive=True)
        return normalize(self._uri, ((p.removeprefix(prefix), info) for p, info in files if p.startswith(prefix)))

    def _list_single_file(self, commit: str) -> FileMap:
        siblings = self._tree(self._uri.parent.path, commit, recursive=False)
        return next(({"": info} for path, info in siblings if path == self._uri.path), {})

    def _url(self, path: str) -> str:
        file, commit = self._uri.below(path).path, self._access.commit
        return huggingface_hub.hf_hub_url(self._uri.top, file, revision=commit, endpoint=self._api.endpoint)

    def supports_ranges(self, path: str) -> bool:
        return self._at_resolved_url(path, lambda at: at.client.supports_ranges(at.url, self._uri.below(path)))

    def read(self, path: str, byte_range: ByteRange | None, file_version: str | None) -> Iterator[bytes]:
        def start(at: _Resolved) -> Iterator[bytes]:
            chunks = at.client.read(at.url, self._uri.below(path), byte_range, None)
            return chain([next(chunks, b"")], chunks)

        if byte_range or path in self._resolved:
            return self._at_resolved_url(path, start)
        return start(_Resolved(self._url(path), self._http))

    def _at_resolved_url(self, path: str, request: Callable[[_Resolved], T]) -> T:
        resolved = self._resolve(path)
        try:
            return request(resolved)
        except SourceError as error:
            if not error.permanent:
                raise
        return request(self._resolve(path, expired=resolved))  # Stores answer 400, 403 or 410 to an expired URL.

    def _resolve(self, path: str, expired: _Resolved | None = None) -> _Resolved:
        with self._resolving:
            if self._resolved.get(path) is expired:
                url, is_on_hub = self._http.resolve(self._url(path), self._uri.below(path))
                self._resolved[path] = _Resolved(url, self._http if is_on_hub else self._cdn)
            return self._resolved[path]
