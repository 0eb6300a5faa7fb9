"""Streams, deduplication, delayed retries and priorities across a failover."""

import itertools

from pika.spec import Basic, Confirm
from storage_support import body, connect, drain
from support import Broker, bodies, offsets, x
from wire import properties, publish_frames


def test_the_next_leader_has_offsets_places_priorities_and_what_waits(cluster):
    leader = cluster.leader()
    b = Broker(leader.url("app"))
    s, ranked = b.stream("abc"), b.quorum()
    retrying = b.quorum(["a1"], delayed_retry_type="all", delayed_retry_min=3_600_000)
    reader = b.read(s, "first", tag="r", stream_automatic_offset_tracking=True)
    reader.ch.basic_ack(reader.take(1)[0].tag)
    reader.ch.close()
    b.reject_one(retrying, requeue=True)
    for priority in 1, 9, None:
        b.publish(ranked, str(priority), priority=priority)
    leader.kill()

    b = Broker(cluster.leader().url("app"))
    b.publish(s, "d")
    seen = b.read(s, tag="r").only(3)
    assert (bodies(seen), offsets(seen)) == (list("bcd"), [1, 2, 3])
    assert (b.drain(ranked), b.drain(retrying)) == (["9", "None", "1"], [])
    assert cluster.leader().json("queue", "show", retrying)["messages_delayed"] == 1


def test_a_publisher_that_repeats_itself_after_each_failover_gets_each_stored_once(cluster):
    count = 3000
    keyed = (properties(delivery_mode=2, headers=x(deduplication_header=n)) for n in range(count))
    frames = [publish_frames("q", body(n), props) for n, props in enumerate(keyed)]
    for enough in 1, count // 2, count:
        leader = cluster.leader()
        w = connect(leader, "app")
        w.declare("q", durable=True, arguments=x(message_deduplication=True))
        w.call(Confirm.Select())
        w.write(*itertools.chain(*frames))
        while w.expect(Basic.Ack).method.delivery_tag < enough:
            pass
        leader.kill()
        cluster.leader()
        cluster.start()
    assert drain(cluster.leader(), "q", "app") == list(range(count))


def test_a_reader_never_sees_what_no_majority_has(make_cluster):
    cluster = make_cluster(can_be_cut=True).start()
    cluster["n1"].add_user("app", "apps")
    leader = cluster.leader()
    others, b = cluster.others(leader), Broker(leader.url("app"))
    s, reader, publisher = b.stream("a"), b.wire(), b.wire()
    reader.call(Basic.Qos(prefetch_count=10))
    reader.call(Basic.Consume(queue=s))
    cluster.isolate(leader)
    publisher.publish(s, b"uncommitted")
    successor = Broker(cluster.leader(others).url("app"))
    successor.publish(s, "b")
    assert b"uncommitted" not in reader.read_to_end()
    assert bodies(successor.read(s, "first").only(2)) == ["a", "b"]
