"""From an agent to the controller: the connections on which Triton may have a call that its counters do not show."""

from pydantic import Field

from triton_operator.api.base import Record

CONNECTIONS_PATH = "/v1/connections"
MAX_CONNECTIONS = 256


class Connections(Record):
    """Each has an id that gives away no address, and that stays the same for as long as its call may be open."""

    open: list[str] = Field(max_length=MAX_CONNECTIONS)
