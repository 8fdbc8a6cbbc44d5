"""Between the controller and an agent: the connections of Triton's clients, which matter when it falls asleep."""

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.protocol.signatures import signature_of

CONNECTIONS_PATH = "/v1/connections"
CLOSE_PATH = "/v1/close-idle/"
MAX_CONNECTIONS = 256


class Connections(Record):
    """The use of a server that Triton's counters do not show."""

    # Each id gives away no address, and stays the same for as long as its connection may have an open call.
    open: list[str] = Field(max_length=MAX_CONNECTIONS)
    # The seconds since an HTTP answer was last continued. Whether a stream of events has ended cannot be seen.
    streamed_ago: float | None = Field(default=None, ge=0)


def close_url(key: str, pod_uid: str) -> str:
    """A POST to this asks the agent to close the idle HTTP connections, which takes ending Triton."""
    return CLOSE_PATH + signature_of(key, CLOSE_PATH, pod_uid)
