import time
from contextlib import suppress

import pytest
from pika.spec import Channel, Connection
from wire import HEARTBEAT, frame

from harness import PATIENCE, against_the_clock


def test_start_offers_0_9_with_plain_amqplain_and_en_us(b):
    start = b.socket().greet()
    assert (start.version_major, start.version_minor) == (0, 9)
    assert {b"PLAIN", b"AMQPLAIN"} <= set(start.mechanisms.split())
    assert b"en_US" in start.locales.split()


def test_start_advertises_the_extensions_clients_look_for(b):
    capabilities = b.socket().greet().server_properties["capabilities"]
    wanted = {
        "publisher_confirms",
        "basic.nack",
        "exchange_exchange_bindings",
        "consumer_cancel_notify",
        "authentication_failure_close",
        "per_consumer_qos",
    }
    assert wanted <= {name for name, value in capabilities.items() if value is True}


def test_foreign_protocol_is_answered_with_an_amqp_header_and_a_closed_socket(b):
    w = b.socket()
    w.write(b"GET / HT")
    reply = w.read_to_end()
    assert (reply[:4], len(reply)) == (b"AMQP", 8)


@pytest.mark.parametrize("mechanism", ["PLAIN", "AMQPLAIN"])
def test_login_succeeds(b, mechanism):
    w = b.socket()
    w.authenticate(mechanism)
    w.tune()
    w.open()


def test_wrong_password_gets_403_when_the_client_can_take_it(b):
    w = b.socket()
    w.authenticate(password="not-the-password")
    w.expect_error(403, channel=0)


def test_unknown_vhost_gets_530(b):
    w = b.socket()
    w.authenticate()
    w.tune()
    w.connection_error(530, Connection.Open("conf-no-such-vhost"), 0)


def test_frame_max_below_the_protocol_minimum_is_refused(b):
    w = b.socket()
    w.authenticate()
    w.tune(frame_max=512)
    w.send(Connection.Open(b.params.virtual_host), 0)
    w.expect_dropped(502, 530)


def test_more_channels_than_the_negotiated_channel_max_closes_the_connection(b):
    w = b.wire(channel_max=2)
    w.call(Channel.Open(), 2)
    w.send(Channel.Open(), 3)
    w.expect_dropped(504, 530)


@against_the_clock
def test_idle_connection_gets_heartbeats_and_lives_while_it_sends_them(b, slack):
    w = b.wire(heartbeat=slack)
    for _ in range(14):
        w.write(frame(HEARTBEAT, 0))
        time.sleep(0.25 * slack)
    assert [w.read_frame(timeout=0.5 * slack) for _ in range(2)] == [(HEARTBEAT, 0, b"")] * 2
    w.sync()


def test_silent_client_is_dropped_after_missed_heartbeats(b):
    w = b.wire(heartbeat=1)
    started = time.monotonic()
    with pytest.raises(EOFError):
        while time.monotonic() - started < PATIENCE:
            w.read_frame()
    assert time.monotonic() - started > 0.9


def test_connection_close_is_answered_with_close_ok(w):
    w.call(Connection.Close(200, "bye", 0, 0), 0)


def test_client_gets_to_hang_up_first_after_close_ok(w):
    started = time.monotonic()
    w.call(Connection.Close(200, "bye", 0, 0), 0)
    with suppress(TimeoutError, EOFError):
        w.read_frame(timeout=0.3)
    assert time.monotonic() - started >= 0.3


def test_server_says_what_it_is(b):
    properties = b.socket().greet().server_properties
    assert properties["product"] in ("WardMQ", "RabbitMQ") and properties["version"][0].isdigit()
    for name in "connection.blocked", "consumer_priorities", "direct_reply_to":
        assert properties["capabilities"][name] is True
