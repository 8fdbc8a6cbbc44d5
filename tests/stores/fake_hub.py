"""A fake of Hugging Face's hub and its CDN, for what the real one will not do on demand: limit, expire and count."""

import json
import re
from contextlib import ExitStack
from urllib.parse import parse_qs, unquote, urlsplit

from tests.stores.fakes import FakeWeb
from tests.stores.packing import sha256

COMMIT = "c0" * 20
PAGE_SIZE = 1000


def ranged(request, data):
    if not (match := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
        return 200, {}, data
    return 206, {}, data[int(match[1]) : int(match[2]) + 1]


class FakeHub(ExitStack):
    """The repository org/repo. `refuse` may give an answer in place of the hub's, and `refuse_at_cdn` of the CDN's.

    Like the real hub, it redirects a file to a signed URL on another host, which is valid for only the range that the
    resolve request named, if it named one. Raising `signature` makes the earlier URLs expire.
    """

    def __init__(self, files):
        super().__init__()
        self.files, self.signature = files, 0
        self.refuse = self.refuse_at_cdn = lambda _: None
        self.web, self.cdn = self.enter_context(FakeWeb(self._answer)), self.enter_context(FakeWeb(self._download))
        self.secret = {"HF_ENDPOINT": self.web.url, "HF_TOKEN": "hf_secret"}

    def resolved(self):
        """The file of each resolve request."""
        return sorted(path for each in self.web.requests if (path := each.path.partition(f"/resolve/{COMMIT}/")[2]))

    def _answer(self, request):
        url = urlsplit(request.path)
        if refusal := self.refuse(request):
            return refusal
        if path := url.path.partition(f"/resolve/{COMMIT}/")[2]:
            query = f"signature={self.signature}&range={request.headers.get('Range', '')}"
            return 302, {"Location": f"{self.cdn.url}/{path}?{query}"}, b""
        if "/tree/" not in url.path:
            return 200, {}, json.dumps({"id": "org/repo", "sha": COMMIT}).encode()
        folder, query = unquote(url.path.partition(COMMIT)[2]).strip("/"), parse_qs(url.query)
        paths = [path for path in self.files if not folder or path.startswith(f"{folder}/")]
        if not paths:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        end = int(query.get("cursor", [0])[0]) + PAGE_SIZE
        link = f'<{self.web.url}{url.path}?cursor={end}>; rel="next"' if end < len(paths) else None
        return 200, {"Link": link}, json.dumps([self._entry(path) for path in paths[end - PAGE_SIZE : end]]).encode()

    def _entry(self, path):
        size = len(self.files[path])
        lfs = {"oid": sha256(self.files[path]), "size": size, "pointerSize": 130}
        return {"type": "file", "path": path, "size": size, "oid": "0" * 40, "lfs": lfs}

    def _download(self, request):
        url = urlsplit(request.path)
        query = parse_qs(url.query)
        if refusal := self.refuse_at_cdn(request):
            return refusal
        signed_for = query.get("range", [request.headers.get("Range")])[0]
        if query["signature"] != [str(self.signature)] or signed_for != request.headers.get("Range"):
            return 403, {}, b""
        return ranged(request, self.files[unquote(url.path[1:])])
