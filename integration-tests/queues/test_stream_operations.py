"""Streams with rights, quotas, policies, `peek`, imports and backups."""

import json
import time
from datetime import UTC, datetime

from disk_site import CONFIG, COUNT, SIZE, Site
from pika.spec import Basic
from quota_support import held, outcomes
from support import Broker, bodies, offsets, x

from harness import eventually, refused
from harness.usage import bytes_read_from_files


def bounds(broker, stream):
    shown = broker.json("queue", "show", stream)
    return shown["first_offset"], shown["next_offset"]


def test_peek_reads_from_any_offset(b, broker):
    s = b.stream("abc")
    second = int(time.time()) + 1
    time.sleep(second + 0.1 - time.time())
    b.publish(s, "d")

    def peek(*offset):
        return "".join(message["payload"] for message in broker.json("peek", s, "--count", "2", *offset, user="shop"))

    since = datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    assert [peek("--offset", offset) for offset in ("1", "last", "9", "1h", since)] == ["bc", "d", "", "ab", "d"]
    assert peek() == "ab" and "x-stream-offset" in broker.cli("peek", s).stdout
    assert "expected first, last" in broker.cli("peek", s, "--offset", "soon", check=False).stderr
    assert "no stream" in broker.cli("peek", b.queue(), "--offset", "1", check=False).stderr
    assert broker.cli("peek", s, user="other", check=False).returncode != 0


def test_nothing_but_retention_removes_a_message(b, broker, api):
    s = b.stream("a")
    assert api.status("POST", f"queues/{{v}}/{s}/get", {"count": 1, "ackmode": "ack_requeue_false"}) == 400
    assert api.status("DELETE", f"queues/{{v}}/{s}/contents") == 400
    api.policy("queues", s, message_ttl=0, max_length=0, expires=1)
    b.publish(s, "b")
    assert bodies(b.read(s, "first").only(2)) == ["a", "b"]


def test_a_reader_whose_right_goes_gets_nothing_more(b, broker):
    s = b.stream("a")
    broker.cli("grant", "other", "consume", "queue", s)
    w = Broker(broker.url("other")).wire()
    w.call(Basic.Qos(prefetch_count=10))
    w.call(Basic.Consume(queue=s, arguments=x(stream_offset="first")))
    assert w.expect(Basic.Deliver).body == b"a"
    broker.cli("revoke", "other", "consume", "queue", s)
    b.publish(s, "b")
    w.expect_error(403)


def test_a_policy_sets_retention_by_size_or_age_and_the_disk_is_given_back(site):
    by_size, by_age = site.b.stream(), site.b.stream()
    for s in by_size, by_age:
        site.fill(s)
    site.broker.cli("policy", "set", "size", by_size, f"max-length-bytes={10 * SIZE}", "--apply-to", "streams", "--yes")
    site.broker.cli("policy", "set", "age", by_age, "max-age=1s", "--yes")
    expected = [(COUNT - 9, COUNT), (COUNT, COUNT)]
    eventually(lambda: [bounds(site.broker, s) for s in (by_size, by_age)], expected)
    site.fill(site.queue()[0], [0])
    site.interrupt()
    assert [bounds(site.broker, s) for s in (by_size, by_age)] == expected
    assert held(site.broker, "shop") < 12 * SIZE
    reader = site.b.read(by_age, "first")
    site.b.publish(by_age, "new")
    assert offsets(reader.take(1)) == [COUNT]


def test_a_stream_counts_against_its_owners_quota(make_wardmq):
    site = Site(make_wardmq().start(), crash=False)
    s = site.b.stream()
    site.broker.cli("user", "set", "shop", "--max-bytes", "10000")
    answers = outcomes(site.broker, "shop", s, 30)
    assert answers[0] and not answers[-1] and bounds(site.broker, s) == (0, sum(answers))


def test_readers_at_the_tail_read_nothing_from_the_disk(make_wardmq):
    site = Site(make_wardmq(CONFIG).start(), crash=False)
    s = site.b.stream()
    site.fill(s)
    readers = [site.b.read(s) for _ in range(100)]
    before = bytes_read_from_files(site.broker.pid)
    for number in range(20):
        site.fill(s, [number])
        assert all(offsets(reader.take(1)) == [COUNT + number] for reader in readers)
    assert bytes_read_from_files(site.broker.pid) - before < 20 * SIZE


def test_a_large_message_reaches_each_reader_whole(b):
    s, large = b.stream(), "0123456789" * 100_000
    b.publish(s, "a", large, "z")
    assert [bodies(b.read(s, "first", prefetch=prefetch).take(1)) for prefetch in (1, 2)] == [["a"], ["a"]]
    assert all(bodies(b.read(s, 1).only(2)) == [large, "z"] for _ in range(2))


def test_a_backup_carries_offsets_places_and_keys(make_wardmq, tmp_path):
    site = Site(make_wardmq(CONFIG).start(), crash=False)
    s = site.b.stream(message_deduplication=True)
    site.fill(s, props=lambda n: {"headers": x(deduplication_header=n)})
    site.b.read(s, 7, tag="r", stream_automatic_offset_tracking=True).ch.close()
    assert site.broker.json("backup", tmp_path / "backup")["messages"] == COUNT

    copy = make_wardmq()
    copy.cli("restore", tmp_path / "backup")
    b = Broker(copy.start().url("shop"))
    b.publish(s, "again", headers=x(deduplication_header=3))
    assert offsets(b.read(s, tag="r").only(COUNT - 7)) == list(range(7, COUNT))


def test_an_import_carries_streams_their_policies_and_the_default_type(wardmq, tmp_path):
    queue = {"name": "events", "vhost": "logs", "durable": True, "arguments": x(queue_type="stream", max_age="7D")}
    policy = {"name": "p", "vhost": "logs", "pattern": "", "apply-to": "streams", "definition": {"max-age": "1D"}}
    vhost = {"name": "logs", "metadata": {"default_queue_type": "quorum"}}
    (tmp_path / "rabbit.json").write_text(json.dumps({"vhosts": [vhost], "queues": [queue], "policies": [policy]}))
    wardmq.cli("import", tmp_path / "rabbit.json")
    shown = wardmq.json("queue", "show", "events", "-n", "logs")
    assert (shown["type"], shown["effective_policy_definition"]) == ("stream", {"max-age": "1D"})
    assert [it["default_queue_type"] for it in wardmq.json("namespace", "list")] == ["classic", "quorum"]


def test_a_policy_that_is_meant_for_queues_leaves_a_stream_alone(b, broker, api):
    s = b.stream("abc")
    api.policy("jobs", s, max_length_bytes=1, overflow="reject-publish")
    assert broker.json("queue", "show", s)["policy"] is None


def test_properties_must_leave_room_for_the_offset(b):
    large = {"large": "h" * (127 << 10)}
    b.publish(b.queue(), "m", headers=large)
    with refused(406, "a stream takes at most"):
        b.publish(b.stream(), "m", headers=large)


def test_a_subscriber_cannot_displace_the_owners_policy_with_one_that_takes_less(b, broker, api):
    q, s, ex = b.queue(), b.stream(), b.exchange()
    broker.cli("scope", "add", "other", "policies:*")
    for kind, name, action, owners, subscribers in [
        ("queue", q, "consume", "max-length=5", "consumer-timeout=1"),
        ("queue", s, "consume", "max-age=1D", "consumer-timeout=1"),
        ("exchange", ex, "bind", "message-deduplication=true", "alternate-exchange=mine"),
    ]:
        broker.cli("grant", "other", action, kind, name)
        broker.cli("policy", "set", "owners", name, owners, "--yes")
        noted = broker.cli("policy", "set", "subscribers", name, subscribers, "--priority", "9", user="other").stderr
        assert broker.json(kind, "show", name)["policy"] == "owners" and "suspended on 1" in noted
