"""The signature of a request to an agent."""

import hmac
import json


def signature_of(key: str, *subject: object) -> str:
    """The subject begins with what the request is for, so that no signature is valid for another kind of request."""
    return hmac.digest(key.encode(), json.dumps(subject).encode(), "sha256").hex()
