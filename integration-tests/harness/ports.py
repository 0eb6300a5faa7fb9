"""Ports that nothing else on the machine can be given."""

import socket

_held: list[socket.socket] = []


def reserve_port() -> socket.socket:
    """A socket that is bound and never listens.

    While it is open, Linux gives its port to no other bind to port 0 and to no outgoing connection. A server that
    names the port and sets SO_REUSEADDR can still listen there, and again after a restart.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("", 0))
    return reservation


def free_port() -> int:
    """A port that stays reserved until this process ends."""
    _held.append(reserve_port())
    return int(_held[-1].getsockname()[1])
