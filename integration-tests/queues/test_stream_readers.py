"""The broker remembers a named reader's place: for each user apart, as the first message that is not acked."""

import pytest
from disk_site import COUNT
from pika.spec import Basic
from support import Broker, bodies, offsets, x

from harness import eventually, refused

TRACKED = {"stream_automatic_offset_tracking": True}


def first_offset(b, stream, tag, **options):
    reader = b.read(stream, tag=tag, **options)
    [message] = reader.take(1)
    reader.ch.close()
    return message.offset


def places(broker, stream):
    return [
        (it["user"], it["name"], it["offset"], it["lag"])
        for it in broker.json("queue", "show", stream)["named_readers"]
    ]


def test_it_goes_on_at_the_first_message_that_is_not_acked(b, broker):
    s = b.stream("abcde")
    reader = b.read(s, "first", tag="indexer", **TRACKED)
    seen = reader.take(5)
    for acked in 0, 1, 3:
        reader.ch.basic_ack(seen[acked].tag)
    reader.ch.close()
    assert places(broker, s) == [("user:shop", "indexer", 2, 3)]
    assert first_offset(b, s, "indexer", offset="first", **TRACKED) == first_offset(b, s, "indexer") == 2
    assert first_offset(b, s, "indexer", offset=4) == 4
    assert places(broker, s) == [("user:shop", "indexer", 2, 3)]


def test_a_reader_without_an_offset_misses_nothing_that_came_while_it_was_away(b):
    s = b.stream("a")
    b.read(s, tag="mailer").ch.close()
    b.publish(s, "b")
    assert first_offset(b, s, "mailer") == 1


def test_a_requeued_message_holds_the_place_and_a_discarded_one_does_not(b):
    s = b.stream("abcd")
    reader = b.read(s, "first", tag="r", **TRACKED)
    first, second, *_, last = reader.take(4)
    reader.ch.basic_reject(first.tag, requeue=False)
    reader.ch.basic_nack(second.tag, requeue=True)
    reader.ch.basic_ack(last.tag, multiple=True)
    reader.ch.close()
    assert first_offset(b, s, "r") == 1


def test_what_a_filter_passes_over_counts_as_read(b, broker):
    s = b.stream("ab")
    b.publish(s, "red", headers=x(stream_filter_value="red"))
    b.publish(s, "d")
    reader = b.read(s, "first", tag="r", stream_filter="red", **TRACKED)
    reader.ch.basic_ack(reader.only(1)[0].tag)
    reader.ch.close()
    assert places(broker, s) == [("user:shop", "r", 4, 0)]


def test_a_made_up_tag_is_no_name(b, broker):
    s, w = b.stream("a"), b.wire()
    for tag in None, "None1", "ctag-./worker-1":
        b.read(s, tag=tag)
    w.call(Basic.Qos(prefetch_count=1))
    w.call(Basic.Consume(queue=s))
    assert places(broker, s) == []
    w.channel_error(406, Basic.Consume(queue=s, arguments=x(**TRACKED)))


def test_each_user_has_names_of_their_own_and_only_the_owner_forgets_anothers(b, broker):
    s, other = b.stream("ab"), Broker(broker.url("other"))
    with refused(403):
        Broker(broker.url("other")).read(s, "first")
    broker.cli("grant", "other", "consume", "queue", s)
    reader = b.read(s, "first", tag="same", **TRACKED)
    reader.ch.basic_ack(reader.take(1)[0].tag)
    reader.ch.close()
    assert first_offset(other, s, "same", offset="first", **TRACKED) == 0
    assert sorted(places(broker, s)) == [("user:other", "same", 0, 2), ("user:shop", "same", 1, 1)]

    broker.cli("grant", "other", "get", "queue", s)
    assert [it["user"] for it in broker.json("queue", "show", s, user="other")["named_readers"]] == ["user:other"]
    assert "may not purge" in broker.cli("queue", "forget", s, "same", "--of", "shop", user="other", check=False).stderr
    broker.cli("queue", "forget", s, "same", "--of", "other", user="shop")
    assert "has no reader" in broker.cli("queue", "forget", s, "same", user="other", check=False).stderr
    broker.cli("queue", "forget", s, "same", user="shop")
    assert places(broker, s) == []
    assert broker.cli("audit", "tail").stdout.count("reader.forget") == 2


def test_a_deleted_user_leaves_no_place_to_a_namesake(b, broker):
    s = b.stream("a")
    for _ in range(2):
        broker.add_user("temp", "apps")
        broker.cli("grant", "temp", "consume", "queue", s)
        reader = Broker(broker.url("temp")).read(s, "first", tag="r", **TRACKED)
        reader.ch.basic_ack(reader.take(1)[0].tag)
        reader.ch.close()
        broker.cli("user", "delete", "temp", "--yes")
        assert places(broker, s) == []


@pytest.mark.parametrize("insists", [False, True])
def test_a_user_has_a_thousand_names_and_those_used_once_give_way(b, broker, insists):
    s, w = b.stream(), b.wire()
    w.call(Basic.Qos(prefetch_count=1))
    consume = [
        Basic.Consume(queue=s, consumer_tag=f"r{n}", arguments=x(**TRACKED) if insists else {}) for n in range(1001)
    ]
    for method in consume[:1000]:
        w.call(method)
        w.call(Basic.Cancel(consumer_tag=method.consumer_tag))
    if insists:
        w.channel_error(406, consume[1000])
    else:
        w.call(consume[1000])
    names = [name for _, name, _, _ in places(broker, s)]
    assert (len(names), "r1000" in names) == (1000, not insists)


def test_messages_offsets_and_places_outlive_a_restart(site):
    s = site.b.stream()
    site.fill(s)
    reader = site.b.read(s, "first", tag="r", **TRACKED)
    reader.ch.basic_ack(reader.take(COUNT)[99].tag, multiple=True)
    reader.ch.close()
    site.b.publish(s, str(COUNT))  # transient, and yet kept; its confirm covers the ack too
    site.interrupt()
    seen = site.b.read(s, tag="r").only(COUNT - 99)
    assert offsets(seen) == [int(body) for body in bodies(seen)] == list(range(100, COUNT + 1))


def test_a_place_past_the_end_stays_there(b):
    s = b.stream("ab")
    for _ in range(2):
        b.read(s, 3, tag="r", **TRACKED).ch.close()
    b.publish(s, *"cd")
    assert first_offset(b, s, "r") == 3


def test_what_retention_took_from_a_reader_still_counts_as_lag(b, broker):
    s = b.stream(max_length_bytes=1)
    b.read(s, tag="r").ch.close()
    b.publish(s, *"abc")
    eventually(lambda: broker.json("queue", "show", s)["first_offset"], 2)
    assert places(broker, s) == [("user:shop", "r", 0, 3)]
