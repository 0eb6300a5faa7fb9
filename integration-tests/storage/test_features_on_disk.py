"""Queue arguments and delays hold across a stop or a crash, on a backlog far larger than the memory budget."""

import pytest
from disk_site import CONFIG, COUNT, SIZE, Site
from pika.spec import Basic
from support import x

from harness import eventually


@pytest.fixture(params=[False, True], ids=["stop", "crash"])
def site(request, make_wardmq):
    return Site(make_wardmq(CONFIG).start(), request.param)


def test_time_to_live_runs_from_the_publish_even_while_the_broker_is_down(site):
    (short, short_dead), (mixed, mixed_dead) = site.queue(message_ttl=1000), site.queue()
    site.fill(short)
    site.fill(mixed, props=lambda n: {"expiration": "1000" if n < COUNT // 2 or n % 2 else "3600000"})
    site.interrupt(pause=1.1)
    assert site.b.ch.basic_get(short)[0] is None
    site.assert_holds(short_dead, range(COUNT), "expired")
    assert [int(m.body) for m in site.b.consume(mixed).only(COUNT // 4)] == list(range(COUNT // 2, COUNT, 2))
    site.assert_holds(mixed_dead, [*range(COUNT // 2), *range(COUNT // 2 + 1, COUNT, 2)], "expired")


def test_length_limits_count_what_is_on_disk(site):
    limited = [site.queue(max_length=COUNT), site.queue(max_length_bytes=COUNT * SIZE)]
    rejecting, rejected = site.queue(max_length=COUNT + 1, overflow="reject-publish-dlx")
    for queue in rejecting, *dict(limited):
        assert all(site.fill(queue))
    site.interrupt()

    for queue, dead in limited:
        site.fill(queue, range(COUNT, COUNT + 100))
        site.assert_holds(dead, range(100), "maxlen")
        site.assert_holds(queue, range(100, COUNT + 100))
    assert site.fill(rejecting, range(COUNT, COUNT + 2)) == [True, False]
    site.assert_holds(rejected, [COUNT + 1], "maxlen")


def test_priorities_keep_their_order(site):
    queue, _ = site.queue(max_priority=4)
    site.fill(queue, props=lambda n: {"priority": n % 4})
    site.interrupt()
    site.fill(queue, [COUNT], props=lambda _: {"priority": 4})
    site.assert_holds(queue, [COUNT, *sorted(range(COUNT), key=lambda n: -(n % 4))])


def test_delivery_count_goes_on_where_it_was(site):
    queue, dead = site.queue(queue_type="quorum", delivery_limit=3)
    site.fill(queue)
    for _ in range(2):
        site.b.reject_one(queue, requeue=True)
    site.fill(queue, [COUNT])  # its confirm means that the rejections before it are on disk too
    site.interrupt()
    counts = [site.b.reject_one(queue, requeue=True).headers["x-delivery-count"] for _ in range(2)]
    assert counts == [2, 3]
    site.assert_holds(dead, [0], "delivery_limit")


def test_rejected_backlog_is_dead_lettered_in_order(site):
    queue, dead = site.queue()
    site.fill(queue)
    site.interrupt()
    consumer = site.b.consume(queue)
    consumer.ch.basic_nack(consumer.take(COUNT)[-1].tag, multiple=True, requeue=False)
    site.assert_holds(dead, range(COUNT), "rejected")


def test_delayed_messages_keep_their_due_time(site):
    exchange, queue = site.b.exchange("x-delayed-message", x(delayed_type="fanout"), durable=True), site.queue()[0]
    site.b.ch.queue_bind(queue, exchange)
    site.fill("", exchange=exchange, props=lambda n: {"headers": x(delay=3_600_000 if n % 2 else 1000)})
    site.interrupt()
    assert sorted(int(m.body) for m in site.take_all(queue, COUNT // 2)) == list(range(0, COUNT, 2))


def test_exchanges_route_as_before(site):
    b = site.b
    hashed = b.exchange("x-consistent-hash", durable=True, internal=True)
    front = b.exchange("direct", {"alternate-exchange": hashed}, durable=True)
    source = b.exchange("headers", durable=True)
    b.ch.exchange_bind(front, source, arguments={"kind": "order"})
    queues = [b.queue(durable=True) for _ in range(3)]
    for weight, queue in enumerate(queues, 2):
        b.ch.queue_bind(queue, hashed, str(weight))

    def placement():
        for key in map(str, range(80)):
            site.b.publish(key, key, exchange=source, headers={"kind": "order"})
        return [site.b.drain(queue) for queue in queues]

    before = placement()
    site.interrupt()
    assert all(before) and placement() == before


def test_unused_queue_still_expires_and_auto_delete_is_not_set_off_by_the_interruption(site):
    kept = site.b.queue(durable=True, auto_delete=True)
    site.b.wire().call(Basic.Consume(queue=kept))
    expiring = site.b.queue(x(expires=700), durable=True)
    site.interrupt()
    eventually(lambda: site.b.routable(expiring), False)
    assert site.b.exists(kept)
