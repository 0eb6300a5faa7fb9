import random

from pika.spec import Basic, Channel, Confirm, Queue
from wire import BODY, HEARTBEAT, METHOD, frame, header_frame, method_frame, publish_frames


def test_large_body_is_split_to_fit_the_receivers_frame_max(b, w):
    q, body = b.queue(), random.randbytes(300_000)
    w.publish(q, body)
    got = b.wire(frame_max=8192).get(q)
    assert got.body == body
    assert max(map(len, got.chunks)) <= 8192 - 8


def test_empty_body_has_no_body_frame(b, w):
    q = b.queue()
    w.publish(q, b"")
    got = w.get(q)
    assert (got.size, got.chunks) == (0, [])
    w.sync()


def test_content_frames_of_two_channels_may_interleave(b, w):
    q1, q2 = b.queue(), b.queue()
    w.call(Channel.Open(), 2)
    first = publish_frames(q1, b"abcdef", chunk=2)
    second = publish_frames(q2, b"uvwxyz", chunk=2, channel=2)
    w.write(*(one + two for one, two in zip(first, second, strict=True)))
    assert (b.get(q1).body, b.get(q2).body) == ("abcdef", "uvwxyz")


def test_frames_may_arrive_one_byte_at_a_time(b, w):
    q = b.queue()
    w.trickle(b"".join(publish_frames(q, b"slowly")))
    assert w.get(q).body == b"slowly"


def test_heartbeat_between_content_frames_is_ignored(b, w):
    q = b.queue()
    w.write(frame(HEARTBEAT, 0).join(publish_frames(q, b"abcd", chunk=2)))
    assert w.get(q).body == b"abcd"


def test_bad_frame_end_closes_the_connection(w):
    w.write(method_frame(Basic.Qos())[:-1] + b"\x00")
    w.expect_dropped(501)


def test_frame_larger_than_frame_max_closes_the_connection(b):
    q, w = b.queue(), b.wire(frame_max=8192)
    w.publish(q, bytes(20_000), chunk=20_000)
    w.expect_dropped(501)
    assert b.drain(q) == []


def test_unknown_method_closes_the_connection(w):
    w.write(frame(METHOD, 1, b"\x00\x3c\x03\xe7"))
    w.expect_dropped(501, 502, 503, 540)


def test_body_frame_without_a_publish_gets_505(w):
    w.write(frame(BODY, 1, b"stray"))
    w.expect_error(505, channel=0)


def test_method_where_a_content_header_is_due_gets_505(w):
    w.write(method_frame(Basic.Publish()), method_frame(Basic.Qos()))
    w.expect_error(505, channel=0)


def test_heartbeat_on_a_nonzero_channel_closes_the_connection(w):
    w.write(frame(HEARTBEAT, 1))
    w.expect_dropped(501, 503, 505)


def test_method_on_an_unopened_channel_gets_504(w):
    w.connection_error(504, Basic.Qos(), 7)


def test_opening_an_open_channel_gets_504(w):
    w.connection_error(504, Channel.Open())


def test_reopened_channel_starts_with_fresh_state(b, w):
    q = b.queue(holding="a")
    w.call(Confirm.Select())
    assert w.get(q, no_ack=False).method.delivery_tag == 1
    w.call(Channel.Close(200, "", 0, 0))
    w.call(Channel.Open())
    w.publish(b.queue_name())  # no longer confirmed
    assert w.get(q, no_ack=False).method.delivery_tag == 1
    w.expect_silence()


def test_frames_after_the_brokers_channel_close_are_discarded(b, w):
    q, never = b.queue(), b.queue_name()
    w.send(Queue.Declare(queue=b.queue_name(), passive=True))
    w.expect_error(404, Queue.Declare, answer=False)
    w.publish(q)
    w.write(method_frame(Queue.Declare(queue=never)), method_frame(Channel.CloseOk()))
    w.call(Channel.Open())
    assert (b.drain(q), b.exists(never)) == ([], False)


def test_crossing_channel_closes_are_both_answered(b, w):
    w.send(Queue.Declare(queue=b.queue_name(), passive=True))
    w.expect_error(404, Queue.Declare, answer=False)
    w.write(method_frame(Channel.Close(200, "", 0, 0)), method_frame(Channel.CloseOk()))
    w.expect(Channel.CloseOk)
    w.call(Channel.Open(), 2)
    w.sync(2)


def test_message_cut_short_by_a_disconnect_is_not_enqueued(b, w):
    q = b.queue()
    w.publish(q, b"whole")
    w.write(method_frame(Basic.Publish(routing_key=q)), header_frame(10), frame(BODY, 1, b"half"))
    b.expect_ready(q, 1)
    w.sock.close()
    assert [m.body for m in b.consume(q).only(1)] == ["whole"]
