"""Direct orders: a pod's assignment and the ConfigMap's data, sent straight to its agent.

The controller saves both first, and the kubelet brings them to the pod's volume later, each at its own time. Each has
a number that only rises, so the agent can always tell which of its two copies is the newer one.
"""

import hashlib
import hmac
from collections.abc import Mapping
from typing import Self
from urllib.parse import urlencode

from pydantic import Field

from triton_operator.api.base import Record
from triton_operator.protocol import FORMAT
from triton_operator.protocol.manifest import ASSIGNMENT_KEY, POD_KEYS, SECRET_KEYS, Assignment
from triton_operator.protocol.signatures import signature_of

ORDER_PATH = "/v1/order"
NUMBER_KEY = "number"  # in the ConfigMap: it rises with each change of the other keys
MAX_BYTES = 8 * 2**20  # A ConfigMap has up to 1 MiB, and JSON writes some characters as six.
ANSWER_WITHIN = 30.0  # An agent answers when it has carried out the order, or after these seconds.


def next_number(now: float, *earlier: int) -> int:
    """The time keeps numbers rising when the earlier ones were deleted, and they do when the clock is set back."""
    return max(int(now * 1000), *(number + 1 for number in earlier))


def number_of(config_map: Mapping[str, str]) -> int:
    try:
        return int(config_map.get(NUMBER_KEY, ""))
    except ValueError:
        return 0


class Order(Record):
    """What the controller has saved for one pod, apart from the Secret."""

    format: int = FORMAT
    assignment: Assignment = Assignment()
    config_map: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def of(cls, assignment: Assignment, config_map: dict[str, str]) -> Self:
        """Its number is at least the ConfigMap's, so the pods' annotations still have that if the ConfigMap is lost."""
        number = max(assignment.number, number_of(config_map))
        return cls(assignment=assignment.replace(number=number), config_map=config_map)

    @property
    def number(self) -> int:
        return self.assignment.number

    def merged_with(self, volume: Mapping[str, str]) -> dict[str, str]:
        """The volume's files, with each of this order's two parts where it is newer.

        A copy without a number counts as newer: an older operator, which sends no orders, has taken over.
        """
        files, written = dict(volume), _assignment_in(volume)
        if 0 < number_of(volume) <= number_of(self.config_map):
            files = self.config_map | {key: volume[key] for key in (*SECRET_KEYS, *POD_KEYS) if key in volume}
        if self.number and (written is None or 0 < written.number < self.number):
            files[ASSIGNMENT_KEY] = self.assignment.model_dump_json(by_alias=True)
        return files


def is_from_older_operator(volume: Mapping[str, str]) -> bool:
    written = _assignment_in(volume)
    return written is not None and not written.number and not number_of(volume)


def _assignment_in(volume: Mapping[str, str]) -> Assignment | None:
    try:
        return Assignment.model_validate_json(volume.get(ASSIGNMENT_KEY, ""))
    except ValueError:
        return None


class OrderHead(Record):
    """The query of an order's URL. With it an agent can refuse an order before it reads any of the body."""

    number: int
    size: int = Field(ge=0, le=MAX_BYTES)
    sha256: str
    signature: str = ""

    @classmethod
    def of(cls, number: int, body: bytes) -> Self:
        return cls(number=number, size=len(body), sha256=hashlib.sha256(body).hexdigest())

    def signed(self, key: str, pod_uid: str) -> Self:
        return self.replace(signature=signature_of(key, ORDER_PATH, pod_uid, self.number, self.size, self.sha256))

    def is_signed(self, key: str, pod_uid: str) -> bool:
        return bool(key) and hmac.compare_digest(self.signature.encode(), self.signed(key, pod_uid).signature.encode())


def signed_request(key: str, pod_uid: str, order: Order) -> tuple[str, bytes]:
    """The path and the body of the POST."""
    body = order.model_dump_json(by_alias=True).encode()
    return f"{ORDER_PATH}?{urlencode(OrderHead.of(order.number, body).signed(key, pod_uid).dump())}", body
