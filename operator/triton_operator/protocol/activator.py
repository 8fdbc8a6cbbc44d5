"""The messages between the controller and an activator, which travel over one WebSocket.

Both sides send whole states and no events, so a new connection, leader or activator needs no history.
"""

from pydantic import Field

from triton_operator.api.base import Record, digest

PORT = 8080  # for the WebSocket and the probes
METRICS_PORT = 8002  # shared by all resources, since a sleeping one has no metrics
ROUTE_PORTS = range(10_000, 32_000, 2)  # below the ports that Linux gives to outgoing connections
ROUTES_PATH = "/v1/routes"
KEY_VARIABLE = "ACTIVATOR_KEY"
HEARTBEAT = 4.0  # A connection counts as lost when a ping has no answer for half of this.
MAX_MESSAGE_BYTES = 4 * 2**20
MAX_PACKED_BYTES = 768 * 2**10  # of recorded answers, which are stored in a ConfigMap


class Route(Record):
    """What an activator does with the requests for one resource."""

    id: str = ""
    resource: str  # NAMESPACE/NAME
    port: int  # for HTTP; gRPC is on the next one
    period: str  # A new value makes the activator forget the requests that have ended.
    models: dict[str, list[int]]
    backends: list[str] = Field(default_factory=list)  # the addresses of the ready pods
    starting: list[str] = Field(default_factory=list)  # These take requests as soon as all `models` are ready.
    serves_http: bool = True
    retires_connections: bool = True  # as the servers do with gRPC connections, unless they are told not to
    wake_timeout: float
    cause: str = ""  # why no pod is ready yet
    record: bool = False  # asks for the servers' answers, once in a period
    answers: str = ""  # packed; if empty, the activator keeps those that it has

    def with_id(self) -> "Route":
        return self.replace(id=digest(self.dump()))


class RouteState(Record):
    """What an activator reports about one route."""

    resource: str
    route: str = ""  # the id of the Route that it follows
    period: str = ""
    port: int = 0  # 0 until it listens, and can answer health and metadata calls
    requested: bool = False  # whether an inference request has been open in this period
    recorded: str = ""  # the packed answers, while the route asks for them
    error: str = ""


class Update(Record):
    """From the controller: a resource's new route, or None to close its ports."""

    resource: str
    route: Route | None = None


class Report(Record):
    """From an activator. The first on a connection has all of its routes, and later ones those that have changed."""

    routes: list[RouteState] = Field(default_factory=list)
    stopping: bool = False
