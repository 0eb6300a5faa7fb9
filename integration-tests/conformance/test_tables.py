"""Type octets follow RabbitMQ's clients (the 0-9-1 errata), not the specification's grammar.

Keys are sent in sorted order, so a broker may either keep the order of fields or sort them.
"""

import struct

import pytest
from pika.spec import Basic, Queue
from wire import entry, headers, longstr, properties, table

VALUES = {
    "boolean_and_void": [b"t\x01", b"t\x00", b"V"],
    "signed_integers": [b"b\x80", b"s\xff\xfe", b"I\x80\0\0\0", b"l\x7f" + b"\xff" * 7],
    "unsigned_integers": [b"B\xff", b"u\xff\xff", b"i\xff\xff\xff\xff"],
    "floats_and_decimal": [
        b"f" + struct.pack(">f", 0.1),
        b"d" + struct.pack(">d", -1e300),
        b"D\x02\0\0\x04\xd2",
    ],
    "timestamp": [b"T" + struct.pack(">Q", 1_700_000_000)],
    "strings_and_bytes": [
        b"S" + longstr(b""),
        b"S" + longstr(b"\xff\0\xc3"),
        b"x" + longstr(b"\0"),
    ],
    "nested": [
        b"F" + table(entry(b"in", b"F" + table()), entry(b"list", b"A" + longstr(b"b\x01V"))),
        b"A" + longstr(b"F" + table(entry(b"k", b"t\x01")) + b"A" + longstr(b"")),
    ],
}


@pytest.mark.parametrize("kind", VALUES)
def test_header_values_are_preserved_byte_for_byte(b, w, kind):
    q = b.queue()
    props = headers(*(entry(b"k%d" % i, value) for i, value in enumerate(VALUES[kind])))
    w.publish(q, props=props)
    assert w.get(q).props == props


def test_all_basic_properties_are_preserved(b, w):
    q = b.queue(durable=True)
    props = properties(
        content_type="text/plain",
        content_encoding="gzip",
        headers={"k": "v"},
        delivery_mode=2,
        priority=3,
        correlation_id="c",
        reply_to="r",
        expiration="600000",
        message_id="m",
        timestamp=1_700_000_000,
        type="t",
        user_id=b.params.credentials.username,
        app_id="a",
        cluster_id="z",
    )
    w.publish(q, props=props)
    assert w.get(q).props == props


def test_absent_properties_stay_absent(b, w):
    q = b.queue()
    w.publish(q)
    assert w.get(q).props == b"\0\0"


def test_unknown_queue_arguments_of_every_type_are_accepted(b, w):
    values = [value for group in VALUES.values() for value in group]
    arguments = table(*(entry(b"k%d" % i, value) for i, value in enumerate(values)))
    w.call(Queue.Declare(queue=b.queue_name()), arguments=arguments)


def test_integer_arguments_are_equivalent_whatever_their_width(b, w):
    q = b.queue_name()
    for two in b"b\x02", b"s\0\x02", b"I\0\0\0\x02", b"l" + bytes(7) + b"\x02":
        w.call(Queue.Declare(queue=q), arguments=table(entry(b"x-max-length", two)))
    b.publish(q, *"abc")
    assert b.drain(q) == ["b", "c"]


def test_unknown_field_type_in_arguments_closes_the_connection(b, w):
    w.send(Basic.Consume(queue=b.queue()), arguments=table(entry(b"k", b"?\0\0\0\0")))
    w.expect_dropped(501, 502, 541)
