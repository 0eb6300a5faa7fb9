"""A client's bytes, for sending without waiting for an answer."""

from typing import Any

from pika import frame
from pika.spec import Channel, Connection


def encoded(method: Any, channel: int = 1) -> bytes:
    return bytes(frame.Method(channel, method).marshal())


def handshake(user: str, password: str, heartbeat: int = 0) -> list[bytes]:
    """Each step from the protocol header to `channel.open`."""
    properties = {"capabilities": {"authentication_failure_close": True}}
    return [
        bytes(frame.ProtocolHeader().marshal()),
        encoded(Connection.StartOk(properties, "PLAIN", f"\0{user}\0{password}"), 0),
        encoded(Connection.TuneOk(2047, 131072, heartbeat), 0),
        encoded(Connection.Open("/"), 0),
        encoded(Channel.Open()),
    ]
