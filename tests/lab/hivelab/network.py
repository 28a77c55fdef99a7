"""Loopback ports, and HTTP to them."""

import random
import socket
import urllib.request

LOOPBACK = "127.0.0.1"
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # a proxy cannot reach our loopback

# Below the kernel's ephemeral range, so that no outgoing connection takes a port while its service is down.
_UNASSIGNED_PORTS = range(20000, 32000)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
        return True


def free_ports(count: int = 1) -> int:
    """The first of `count` consecutive free ports."""
    while True:
        first = random.choice(_UNASSIGNED_PORTS)
        if all(map(is_free, range(first, first + count))):
            return first


def has_only_loopback() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]
