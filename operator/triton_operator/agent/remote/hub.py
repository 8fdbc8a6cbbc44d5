"""hf://, through huggingface_hub.

It finds the commit, the files and their URLs. The bytes come the same way as from any store, since its own
downloads keep a second copy in a cache, and take more memory than a sidecar has.
"""

import os
from collections.abc import Iterator
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RemoteEntryNotFoundError
from huggingface_hub.hf_api import RepoFile

from triton_operator.agent.errors import NotFoundError, UnreadableError
from triton_operator.agent.remote import settings
from triton_operator.agent.remote.base import Access, Found, Span, refusal
from triton_operator.agent.remote.web import Browser
from triton_operator.agent.tidying import Item, Items, tidy
from triton_operator.protocol import file_versions


class Hub:
    def __init__(self, access: Access) -> None:
        self._access, self._uri = access, access.uri
        given = settings.hub(access.secret, os.environ)
        token = given.get("token", False)
        self._api = huggingface_hub.HfApi(endpoint=given.get("endpoint"), token=token)
        self._browser = Browser(access, {"Authorization": f"Bearer {token}"} if token else {})

    def look(self, artifact: str | None) -> Found:
        # The library has one client for the whole process, and it must trust this Secret's authorities.
        huggingface_hub.set_client_factory(lambda: Browser(self._access, {}).client)
        try:
            with self._browser.asking(self._uri):
                revision = unquote(self._uri.revision) or None
                commit = self._access.commit or self._api.repo_info(self._uri.top, revision=revision).sha or ""
                items = self._folder(commit) or self._file(commit)
        except HFValidationError:
            raise UnreadableError(f"{self._uri}: no repository can have that name. Mend the URI.") from None
        except HfHubHTTPError as error:
            status = error.response.status_code
            hint = "as for any repository that is private, gated or not there" if status in (401, 403) else ""
            raise refusal(self._access, self._uri, status, hint) from None
        if not items:
            raise NotFoundError(f"{self._uri} does not exist in commit {commit}. Mend the URI.")
        return Found(items, commit)

    def _files(self, folder: str, commit: str, *, recursive: bool) -> Iterator[tuple[str, Item]]:
        try:
            tree = self._api.list_repo_tree(self._uri.top, folder, revision=commit, recursive=recursive)
            for file in tree:
                if isinstance(file, RepoFile):
                    file_version = (
                        file_versions.SHA256 + file.lfs.sha256 if file.lfs else file_versions.GIT + file.blob_id
                    )
                    yield file.path, Item(file.size, file_version)
        except RemoteEntryNotFoundError:
            return

    def _folder(self, commit: str) -> Items:
        prefix = f"{self._uri.path}/" if self._uri.path else ""
        files = self._files(self._uri.path, commit, recursive=True)
        return tidy(self._uri, ((p.removeprefix(prefix), item) for p, item in files if p.startswith(prefix)))

    def _file(self, commit: str) -> Items:
        beside = self._files(self._uri.parent.path, commit, recursive=False)
        return next(({"": item} for path, item in beside if path == self._uri.path), {})

    def _url(self, path: str) -> str:
        file, commit = self._uri.below(path).path, self._access.commit
        return huggingface_hub.hf_hub_url(self._uri.top, file, revision=commit, endpoint=self._api.endpoint)

    def takes_spans(self, path: str) -> bool:
        return self._browser.takes_spans(self._url(path), self._uri.below(path))

    def read(self, path: str, span: Span | None, file_version: str | None) -> Iterator[bytes]:
        return self._browser.read(self._url(path), self._uri.below(path), span)
