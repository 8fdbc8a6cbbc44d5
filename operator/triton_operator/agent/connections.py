"""Finds the calls that are open in Triton. It counts a request only at its end, and an idle stream never.

The agent shares Triton's network namespace, so it asks the kernel about Triton's sockets, as `ss --info` does.
"""

import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from triton_operator.api import names
from triton_operator.protocol.connections import MAX_CONNECTIONS, Connections

STREAM_MS = 1000  # An answer that goes on for this long after its request is no health or metadata call.

# From linux/netlink.h, linux/inet_diag.h and linux/tcp.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, _ESTABLISHED, _INET_DIAG_INFO = 4, 20, 0x301, 1, 2
_ERROR, _DONE = 2, 3
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type and flags
_REQUEST = struct.Struct("=BBBxI48x")  # inet_diag_req_v2: family, protocol, extensions and states
_SOCKET = struct.Struct("!4xH18x16s4x8s20x")  # inet_diag_msg: local port, peer's address and cookie
_ATTRIBUTE = struct.Struct("=HH")  # rtattr: length and type
_TCP_INFO = struct.Struct("=44xI4xI72xQ")  # tcp_info: last_data_sent, last_data_recv and bytes_received


class _Socket(NamedTuple):
    port: int
    peer: IPv4Address | IPv6Address
    cookie: bytes
    sent_ms_ago: int
    received_ms_ago: int
    bytes_received: int


def open_calls(controller: str, http_port: int = names.HTTP_PORT, grpc_port: int = names.GRPC_PORT) -> Connections:
    """Triton closes a gRPC connection within seconds, unless it has a call. An HTTP connection may stay idle.

    The connections of the controller and of the agent itself are left out.
    """
    found, streamed = [], []
    for each in _established():
        if each.port == grpc_port and each.peer not in (_plain(ip_address(controller)), ip_address("127.0.0.1")):
            found.append(each.cookie.hex())
        elif each.port == http_port and each.bytes_received and each.received_ms_ago < each.sent_ms_ago:
            found.append(f"{each.cookie.hex()}-{each.bytes_received}")
        elif each.port == http_port and each.received_ms_ago - each.sent_ms_ago > STREAM_MS:
            streamed.append(each.sent_ms_ago / 1000)
    return Connections(open=found[:MAX_CONNECTIONS], streamed_ago=min(streamed, default=None))


def has_only_idle_http(controller: str, http_port: int = names.HTTP_PORT, grpc_port: int = names.GRPC_PORT) -> bool:
    """Whether a client keeps an HTTP connection, and no call is open. A recent answer may be a stream's beginning."""
    ages = [each.sent_ms_ago for each in _established() if each.port == http_port]
    return min(ages, default=0) > STREAM_MS and not open_calls(controller, http_port, grpc_port).open


def _plain(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


def _established() -> list[_Socket]:
    return [*_sockets(socket.AF_INET), *_sockets(socket.AF_INET6)]


def _sockets(family: socket.AddressFamily) -> Iterator[_Socket]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), 1 << _ESTABLISHED)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST) + request)
        while True:
            for kind, message in _parts(kernel.recv(2**16), _HEADER):
                if kind == _DONE:
                    return
                if kind == _ERROR:
                    raise OSError("the kernel does not list its sockets")
                port, peer, cookie = _SOCKET.unpack_from(message)
                info = dict(_parts(message[_SOCKET.size :], _ATTRIBUTE))[_INET_DIAG_INFO]
                address = _plain(ip_address(peer[:4] if family == socket.AF_INET else peer))
                yield _Socket(port, address, cookie, *_TCP_INFO.unpack_from(info))


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Netlink's messages and attributes both begin with their length and type, and are aligned to four bytes."""
    start = 0
    while start < len(data):
        length, kind, *_ = header.unpack_from(data, start)
        yield kind, data[start + header.size : start + length]
        start += (length + 3) // 4 * 4
