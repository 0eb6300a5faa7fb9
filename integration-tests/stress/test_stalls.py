"""Clients that stall in the handshake, never read, or vanish in the middle of a message."""

import ssl
import time
from contextlib import suppress

import pytest
from authority import Authority
from pika.spec import Basic, Confirm, Queue, Tx
from storage_support import body, depth, number_of
from stress_support import await_hang_up
from wire import method_frame, publish_frames

from harness import PATIENCE, against_the_clock, eventually, free_port
from harness.raw import handshake
from harness.usage import descriptors

PROXY_V1 = b"PROXY TCP4 192.0.2.1 192.0.2.2 1000 5672\r\n"
PROXY_V2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + bytes([192, 0, 2, 1, 192, 0, 2, 2, 3, 232, 22, 40])
# Far more than all the buffers on the way, the kernel's included.
UNBOUNDED = 128 << 20


def cuts(steps):
    """All that a client has sent when it stops before, or in the middle of, each step."""
    return [b"".join(steps[:n]) + step[:length] for n, step in enumerate(steps) for length in (0, len(step) // 2)]


def client_hello(context):
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="127.0.0.1").do_handshake()
    return outgoing.read()


@against_the_clock
def test_a_stall_at_any_step_of_the_handshake_ends_at_the_login_timeout(make_front, tmp_path, slack):
    authority, tls_port, balanced_port = Authority(tmp_path), free_port(), free_port()
    cert, key = authority.server()
    front = make_front(f"""
        [amqp]
        login_timeout = "{1 + slack}s"
        [[listener]]
        [[listener]]
        bind = "127.0.0.1:{tls_port}"
        tls = {{ cert = "{cert}", key = "{key}" }}
        [[listener]]
        bind = "127.0.0.1:{balanced_port}"
        proxy_protocol_from = ["127.0.0.1"]
    """)
    context, steps = ssl.create_default_context(cafile=authority.pem), handshake("", front.secret)[:4]
    regular = front.connect()
    stalls = [(None, sent) for sent in cuts(steps)]
    stalls += [(tls_port, sent) for sent in cuts([client_hello(context), b""])]
    stalls += [(balanced_port, sent) for header in (PROXY_V1, PROXY_V2) for sent in cuts([header, *steps[:2]])]
    stalled = []
    for sent in cuts(steps):
        stalled.append(context.wrap_socket(front.dial(tls_port), server_hostname="127.0.0.1"))
        stalled[-1].sendall(sent)
    for port, sent in stalls:
        stalled.append(front.dial(port))
        stalled[-1].sendall(sent)
    regular.round_trip()
    for sock in stalled:
        # Short of the 10 s that TLS and the PROXY header have when the timeout is longer.
        await_hang_up(sock, 9)
    eventually(lambda: front.server.log().count("took too long"), len(stalled))
    regular.round_trip()


def test_a_trickle_does_not_put_off_the_login_timeout(make_front):
    front = make_front('[amqp]\nlogin_timeout = "500ms"\n')
    sock = front.dial()
    with pytest.raises(ConnectionError):
        for byte in b"".join(handshake("", front.secret)):
            sock.sendall(bytes([byte]))
            time.sleep(0.05)


@against_the_clock
def test_stalled_handshakes_make_room_for_a_client_that_logs_in(make_front, slack):
    front = make_front(f'[amqp]\nlogin_timeout = "{4 * slack}s"\nmax_logging_in = 20\n')
    before = descriptors(front.server.pid)
    for _ in range(30):
        front.dial()
    client = front.connect()
    assert descriptors(front.server.pid) <= before + 25
    client.round_trip()


@against_the_clock
def test_a_consumer_that_never_reads_leaves_the_messages_queued_and_loses_them_when_silent(make_front, slack):
    front = make_front()
    regular, count = front.connect(), 300
    regular.declare("public.q")
    for number in range(count):
        regular.publish("public.q", body(number, 100_000), chunk=100_000)
    assert depth(regular, "public.q") == count
    deaf = front.connect(heartbeat=slack)
    deaf.send(Basic.Consume(queue="public.q"))

    def waits_for():
        deaf.write(b"\x08\0\0\0\0\0\0\xce")
        return [consumer["waiting_for"] for consumer in front.broker.json("consumer", "list")]

    eventually(waits_for, ["socket"])
    assert 0 < depth(regular, "public.q") < count
    eventually(lambda: depth(regular, "public.q"), count)
    assert number_of(regular.get("public.q").body) == 0


def send_until_stalled(sock, request):
    """Returns how many whole requests were sent."""
    stream, sent = request * (1 + (1 << 16) // len(request)), 0
    sock.settimeout(0.5)
    with suppress(TimeoutError):
        while sent < UNBOUNDED:
            sent += sock.send(stream[sent % len(stream) :])
    assert sent < UNBOUNDED, "its answers pile up without bound"
    return sent // len(request)


@pytest.mark.parametrize(
    ("make_front", "asks_for"),
    [("broker", "returns"), ("broker", "replies"), ("proxy", "returns")],
    indirect=["make_front"],
)
def test_a_client_that_never_reads_is_not_read_from_and_misses_no_answer(make_front, asks_for):
    front = make_front()
    deaf, name = front.connect(), "public." + "n" * 240
    if asks_for == "returns":
        parts = publish_frames(name, bytes(50_000), chunk=50_000, mandatory=True)
        request = b"".join(parts)
        answer = b"".join([method_frame(Basic.Return(312, "NO_ROUTE", "", name)), *parts[1:]])
    else:
        deaf.declare(name)
        request = method_frame(Queue.Declare(queue=name, passive=True))
        answer = method_frame(Queue.DeclareOk(name, 0, 0))
    count = send_until_stalled(deaf.sock, request)
    front.assert_serves()
    deaf.sock.settimeout(PATIENCE)
    with deaf.sock.makefile("rb") as answers:
        assert all(answers.read(len(answer)) == answer for _ in range(count))


def test_a_publisher_that_never_reads_its_confirms_loses_nothing(make_front):
    front = make_front()
    deaf, regular, count = front.connect(), front.connect(), 5000
    regular.declare("public.q")
    deaf.call(Confirm.Select())
    deaf.write(*publish_frames("public.q") * count)
    eventually(lambda: depth(regular, "public.q"), count)
    while deaf.expect(Basic.Ack).method.delivery_tag < count:
        pass


def test_a_client_that_vanishes_in_a_message_leaves_no_part_of_it_and_holds_nothing(make_front):
    front = make_front()
    regular = front.connect()
    regular.declare("public.in")
    regular.declare("public.held")
    before, partial_messages = descriptors(front.server.pid), cuts(publish_frames("public.in", bytes(8000)))
    for number, (sent, is_reset) in enumerate((sent, is_reset) for sent in partial_messages for is_reset in (0, 1)):
        regular.publish("public.held")
        client = front.connect()
        client.declare(f"public.own{number}", exclusive=True)
        client.get("public.held", no_ack=False)
        if number % 3 == 0:
            client.call(Tx.Select())
            client.publish("public.in", b"never committed")
        client.write(sent)
        client.reset() if is_reset else client.sock.close()
    eventually(lambda: depth(regular, "public.held"), 2 * len(partial_messages))
    eventually(
        lambda: sorted(queue["name"] for queue in front.broker.json("queue", "list")), ["public.held", "public.in"]
    )
    assert depth(regular, "public.in") == 0
    eventually(lambda: descriptors(front.server.pid) <= before + 1)
