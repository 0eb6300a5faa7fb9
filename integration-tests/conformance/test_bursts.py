"""Many messages in one write, mostly alike, fare as they would one by one."""

import random

import pytest
from pika.spec import Basic, Channel, Confirm
from support import bodies, only_wardmq, x
from wire import properties, publish_frames

PROPERTIES = [b"\0\0", properties(delivery_mode=2), properties(delivery_mode=1), properties(headers={"CC": ["b"]})]


def streaks(chance, choices, count):
    """Each is mostly the same as the one before."""
    last = chance.choice(choices)
    return [last := chance.choice(choices) if chance.random() < 0.15 else last for _ in range(count)]


@pytest.mark.parametrize("seed", range(3))
def test_each_goes_its_own_way_and_is_confirmed_once(b, w, seed):
    chance, count, exchanges = random.Random(seed), 1500, [b.exchange("topic"), b.exchange("topic")]
    queues = {(exchange, key): b.bound(exchange, f"{key}.#") for exchange in exchanges for key in "ab"}
    w.call(Confirm.Select())
    expected, returned, frames = {place: [] for place in queues}, [], []
    choices = (
        exchanges,
        ["a.1", "a.2", "a.", "a", "b.1", "c.1", "nowhere", "nowhere.1", ""],
        PROPERTIES,
        [False, True],
        [0, 7, 8, 300],
    )
    for number, parts in enumerate(zip(*(streaks(chance, each, count) for each in choices), strict=True)):
        exchange, key, props, mandatory, size = parts
        body = (b"%d " % number * size)[:size]
        frames += publish_frames(key, body, props, exchange=exchange, mandatory=mandatory)
        reached = {key[:1], "b" if props is PROPERTIES[-1] else ""} & {"a", "b"}
        for first_word in reached:
            expected[exchange, first_word].append((exchange, key, props, body))
        returned += [body] * (mandatory and not reached)
    w.write(*frames)

    came_back, confirmed = [], set()
    while len(confirmed) < count:
        answer = w.expect((Basic.Return, Basic.Ack))
        if isinstance(answer.method, Basic.Return):
            came_back.append(answer.body)
        else:
            tag = answer.method.delivery_tag
            confirmed |= set(range(1, tag + 1)) if answer.method.multiple else {tag}
    assert (came_back, max(confirmed)) == (returned, count)
    for channel, (place, queue) in enumerate(queues.items(), 2):
        assert w.declare(queue, passive=True).message_count == len(expected[place])
        w.call(Channel.Open(), channel)
        w.call(Basic.Consume(queue=queue, no_ack=True), channel)
        got = [w.expect(Basic.Deliver, channel) for _ in expected[place]]
        assert [(it.method.exchange, it.method.routing_key, it.props, it.body) for it in got] == expected[place]


@only_wardmq
def test_a_full_queue_refuses_just_its_own(b, w):
    small, other = b.queue(x(max_length=2, overflow="reject-publish")), b.queue()
    keys = [other] * 4 + [small] * 4 + [other] * 4 + [small]
    w.call(Confirm.Select())
    w.write(*(frame for key in keys for frame in publish_frames(key)))
    assert w.confirms(len(keys)) == [True] * 6 + [False] * 2 + [True] * 4 + [False]
    assert [w.declare(queue, passive=True).message_count for queue in (small, other)] == [2, 8]


@only_wardmq
def test_a_burst_of_jobs_is_spread_evenly(b, w):
    queue = b.queue()
    consumers = [b.consume(queue) for _ in range(20)]
    w.write(*(frame for _ in range(100) for frame in publish_frames(queue)))
    for consumer in consumers:
        assert bodies(consumer.take(3)) == ["m"] * 3
