"""The two ends of a connection, and which local user owns the far one, as the kernel tells it."""

import ipaddress
import socket
import struct
from typing import NamedTuple

from rocm_exporter.hardware.files import read_int, read_text

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

ESTABLISHED = 1
# From linux/netlink.h, sock_diag.h and inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_LOOPBACK_INDEX = 1
_NO_COOKIE = b"\xff" * 8
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BBxxI4s16s16sI8s")  # inet_diag_req_v2
_ANSWER = struct.Struct("=xBxx4s44x12xII")  # of inet_diag_msg: state, ports, uid and inode


class Endpoint(NamedTuple):
    address: Address
    port: int


class Ends(NamedTuple):
    own: Endpoint
    peer: Endpoint


def ends_of(connection: socket.socket) -> Ends:
    """Raises OSError if it has closed."""
    own, peer = connection.getsockname(), connection.getpeername()
    return Ends(Endpoint(_unmapped(own[0]), own[1]), Endpoint(_unmapped(peer[0]), peer[1]))


def is_established(connection: socket.socket) -> bool:
    """While it is, no other connection can have the same addresses and ports."""
    try:
        return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == ESTABLISHED
    except (OSError, ValueError):
        return False


def owner_of_peer(ends: Ends) -> int | None:
    """Its UID in our user namespace, or None if in doubt. Raises OSError if we may not ask.

    It is one lookup in a hash table, where /proc/net/tcp would list all of the node's sockets.
    """
    own, peer = ends
    family = socket.AF_INET if peer.address.version == 4 else socket.AF_INET6
    ports = struct.pack("!HH", peer.port, own.port)
    request = _REQUEST.pack(
        *(family, socket.IPPROTO_TCP, 1 << ESTABLISHED),
        *(ports, peer.address.packed, own.address.packed, _LOOPBACK_INDEX, _NO_COOKIE),
    )
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.sendto(header + request, (0, 0))
        answer, (sender, _) = kernel.recvfrom(4096, socket.MSG_DONTWAIT)  # it answers in the send
    if sender or _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:  # no such socket
        return None
    state, found_ports, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A socket that its owner has closed can show as root's. And where no connection fits, the
    # kernel answers with whichever socket listens on that port.
    if state != ESTABLISHED or not inode or found_ports != ports or _may_be_unmapped(uid):
        return None
    return int(uid)


def _may_be_unmapped(uid: int) -> bool:
    """Inside a user namespace, every user from outside it shows as `nobody`."""
    if uid != (read_int("/proc/sys/kernel/overflowuid") or 65534):
        return False
    return (read_text("/proc/self/uid_map") or "").split() != ["0", "0", "4294967295"]


def _unmapped(text: str) -> Address:
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
