"""How the controller gets a model's file from an agent, for a check that names one.

A request is signed with the resource's control key, so whoever sees it gets neither the key nor any other file.
"""

import hmac
from urllib.parse import parse_qsl, urlencode, urlsplit

from triton_operator.api.checks import MAX_COMPARED_BYTES, MAX_INPUT_FILE_BYTES
from triton_operator.protocol.signatures import signature_of

MAX_BYTES = MAX_INPUT_FILE_BYTES + MAX_COMPARED_BYTES + 1  # A longer file is cut to this, which no check accepts.
FILES_PATH = "/v1/files"  # Without a query it answers 200, which an agent of the first release does not.


def signed_url(key: str, model: str, path: str) -> str:
    """`path` is relative to the folder of `model`, which may be a hidden name."""
    signature = signature_of(key, FILES_PATH, model, path)
    return f"{FILES_PATH}?{urlencode({'model': model, 'path': path, 'signature': signature})}"


def verified(key: str, url: str) -> tuple[str, str] | None:
    """The model and the path of a URL that was signed with this key. An HTTP client may have quoted it differently."""
    query = dict(parse_qsl(urlsplit(url).query))
    model, path, signature = (query.get(name, "") for name in ("model", "path", "signature"))
    is_signed = key and hmac.compare_digest(signature.encode(), signature_of(key, FILES_PATH, model, path).encode())
    return (model, path) if is_signed else None
