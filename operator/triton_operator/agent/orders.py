"""Check direct orders, and keep the newest on the disk, so that a restarted agent does not go back to an older one."""

import logging
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from triton_operator.agent.store import write_durably
from triton_operator.protocol.orders import Order, OrderHead

log = logging.getLogger(__name__)


class OrderRefusedError(Exception):
    """An order changes nothing. If the controller has saved it, the volume brings it later."""

    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def verified(key: str, pod_uid: str, newest: Order, url: str, read: Callable[[int], bytes]) -> Order:
    """Return the order of a request. Its body is read only if the URL is signed for this pod, with a new number."""
    try:
        head = OrderHead.model_validate(dict(parse_qsl(urlsplit(url).query)))
    except ValueError:
        raise OrderRefusedError(HTTPStatus.BAD_REQUEST, "its URL is malformed, or it is too large") from None
    if not head.is_signed(key, pod_uid):
        raise OrderRefusedError(HTTPStatus.FORBIDDEN, "it is not signed for this pod")
    require_newer(head.number, newest)
    if OrderHead.of(head.number, body := read(head.size)).sha256 != head.sha256:
        raise OrderRefusedError(HTTPStatus.FORBIDDEN, "its body is not the one that was signed")
    return Order.model_validate_json(body)


def require_newer(number: int, newest: Order) -> None:
    if number <= newest.number:
        raise OrderRefusedError(HTTPStatus.CONFLICT, f"it is not newer than order {newest.number}")


class OrderFile:
    """The newest order in memory, and its file, which Triton's container does not mount."""

    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self.order = Order.model_validate_json(file.read_bytes() if file.exists() else "{}")
        except ValueError:
            log.warning("%s is damaged, so the agent follows its volume until the next order", file)
            self.order = Order()

    def save(self, order: Order) -> None:
        try:
            write_durably(self._file, order.model_dump_json(by_alias=True))
        except OSError as error:
            raise OrderRefusedError(HTTPStatus.INSUFFICIENT_STORAGE, f"it cannot be saved: {error}") from error
        self.order = order

    def clear(self) -> None:
        self._file.unlink(missing_ok=True)
        self.order = Order()
