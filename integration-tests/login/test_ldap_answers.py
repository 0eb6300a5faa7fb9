"""The ldap module against a scripted directory, for answers that OpenLDAP does not give."""

import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from ipaddress import ip_address

import pytest
from cryptography import x509
from logging_in import Client, module, refusal, start, whoami

from harness import PATIENCE

BIND, ENTRY, DONE, EXTENDED = 0x61, 0x64, 0x65, 0x78


def ber(tag, *parts):
    content = b"".join(parts)
    return bytes([tag, 0x84]) + len(content).to_bytes(4) + content


def result(operation, code=b"\0"):
    return ber(operation, ber(0x0A, code), ber(4), ber(4))


def entry(dn=b"uid=ann", attribute=b"memberOf", groups=(b"cn=dev",)):
    attributes = [(b"uid", [b"ann"]), (attribute, groups)]
    listed = [ber(0x30, ber(4, name), ber(0x31, *(ber(4, one) for one in values))) for name, values in attributes]
    return ber(ENTRY, ber(4, dn), ber(0x30, *listed))


def nested(depth):
    return b"".join(b"\x30\x84" + (6 * level).to_bytes(4) for level in reversed(range(depth)))


def login(found=None, bound=None):
    """The answers to the searcher's bind, to the search, to the user's bind, and to the searcher's again."""
    return [[result(BIND)], [found or entry(), result(DONE)], [bound or result(BIND)], [result(BIND)]]


def in_ranges(second):
    """Active Directory's way with many groups. The second part has that name."""
    first = entry(attribute=b"memberOf;range=0-1499", groups=[b"cn=%d" % number for number in range(1500)])
    return [*login(first), [entry(attribute=second), result(DONE)]]


@contextmanager
def directory(script, host="127.0.0.1", tls=None):
    """Gives one connection the answers in `script`, and hangs up. Yields its port."""

    def serve():
        with suppress(OSError):
            connection, _ = listener.accept()
            with tls.wrap_socket(connection, server_side=True) if tls else connection as connection:
                for number, answers in enumerate(script, 1):
                    connection.recv(4096)
                    connection.sendall(b"".join(ber(0x30, bytes([2, 1, number]), one) for one in answers))

    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.settimeout(PATIENCE)
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def asking(make_wardmq, url, **options):
    options |= {"realm": "corp", "user_base": "dc=example", "groups": {"cn=dev": "apps"}, "timeout": "15s"}
    options |= {"nested_groups": False}
    return start(make_wardmq, module("ldap", url=url, **options))


def test_a_server_may_hang_up_after_its_last_answer(make_wardmq):
    with directory(login()) as port:
        assert whoami(asking(make_wardmq, f"ldap://127.0.0.1:{port}"), "ann", "s3cret")["groups"] == ["apps"]


def test_every_range_of_groups_is_read(make_wardmq):
    with directory(in_ranges(b"memberOf;range=1500-*")) as port:
        assert whoami(asking(make_wardmq, f"ldap://127.0.0.1:{port}"), "ann", "s3cret")["groups"] == ["apps"]


def test_a_password_that_one_server_has_taken_goes_to_no_other(make_wardmq):
    with directory([*login()[:2], []]) as first, directory(login()) as second:
        broker = asking(make_wardmq, [f"ldap://127.0.0.1:{port}" for port in (first, second)])
        with refusal(broker, "login module unavailable", "the connection ended"):
            Client(broker).plain("ann", "s3cret")
        assert whoami(broker, "ann", "s3cret")["groups"] == ["apps"]


FAULTS = {
    "deep": ([[nested(100_000)]], False, "not well-formed"),
    "deep before StartTLS": ([[nested(100_000)]], True, "not well-formed"),
    "huge": (login(entry(groups=[b"x" * 5_000_000])), False, "over 4194304 bytes"),
    "no result code": (login(bound=result(BIND, b"")), False, "not well-formed"),
    "no DN": (login(entry(dn=b"")), False, "has no DN"),
    "a gap between ranges": (in_ranges(b"memberOf;range=1501-*"), False, "only a range"),
    "no last range": (in_ranges(b"cn"), False, "only a range"),
    "another name for the groups": (login(entry(attribute=b"isMemberOf")), False, "sends isMemberOf and no memberOf"),
    "an answer to something else": (login(bound=result(DONE)), False, "not well-formed"),
    "a binary group": (login(entry(groups=[b"dev", b"\xff"])), False, "not UTF-8"),
    "no StartTLS": ([[result(EXTENDED, b"\x02")]], True, "refuses StartTLS"),
    "hangs up": ([[]], False, "the connection ended"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_answer_that_cannot_be_taken_whole_is_an_outage(make_wardmq, fault):
    script, starttls, logged = FAULTS[fault]
    with directory(script) as port:
        broker = asking(make_wardmq, f"ldap://127.0.0.1:{port}", starttls=starttls)
        with refusal(broker, "login module unavailable", logged):
            Client(broker).plain("ann", "s3cret")


def test_tls_to_an_ipv6_address(make_wardmq, authority):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("CN=server", x509.IPAddress(ip_address("::1"))))
    with directory(login(), "::1", tls) as port:
        broker = asking(make_wardmq, f"ldaps://[::1]:{port}", ca_file=authority.pem)
        assert whoami(broker, "ann", "s3cret")["name"] == "corp/ann"
