"""The messages between the controller and a shadow proxy. Each is a whole state, so neither side needs a history."""

import hashlib

from pydantic import Field

from triton_operator.api import names
from triton_operator.api.base import Record
from triton_operator.api.checks import CHECK_TIMEOUT
from triton_operator.api.shadow import Compare, ShadowCounts
from triton_operator.protocol.signatures import signature_of

PORT = names.AGENT_PORT  # A NetworkPolicy that lets the operator reach the agents lets it reach the proxy too.
ORDER_PATH, REPORT_PATH, READY_PATH = "/v1/order", "/v1/report", "/readyz"
ORDER_LASTS = 15.0  # Without a newer order, the proxy then leaves the Service.
MAX_MESSAGE_BYTES = 2**19
MAX_BACKENDS = 8


class ShadowedModel(Record):
    """How the requests for one model are copied."""

    loaded_as: str
    versions: list[int]  # the changed ones; a request for any other is copied to the highest
    serving_version: int  # the highest
    limit: int  # Copies end when this many have been compared.
    has_sequences: bool = False  # It has a sequence batcher, or calls a model that has one.
    compare: Compare | None = None


class ShadowTrial(Record):
    """Where the copies go."""

    id: str  # A new value makes the proxy count from `earlier` again.
    address: str  # of the pod that has the candidate
    models: dict[str, ShadowedModel]
    ordered: list[str] = Field(default_factory=list)  # all models that give exactly one response to each request
    earlier: dict[str, ShadowCounts] = Field(default_factory=dict)  # what a proxy before this one has counted
    answer_within: float = CHECK_TIMEOUT


class ProxyOrder(Record):
    """From the controller. Without a trial, the proxy leaves the Service."""

    backends: list[str]  # the addresses of ready pods
    trial: ShadowTrial | None = None
    may_end: bool = False  # Kubernetes knows that it has left, so it ends when its clients have gone.


class ProxyReport(Record):
    """From the proxy."""

    trial: str = ""
    models: dict[str, ShadowCounts] = Field(default_factory=dict)
    pending: int = 0  # copies that the candidate has yet to answer
    reaches_candidate: bool = True
    is_overloaded: bool = False


def token_of(agent_key: str) -> str:
    """The controller sends this with each call. The proxy gets no Secret, and knows only the token's digest."""
    return signature_of(agent_key, "shadow")


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
