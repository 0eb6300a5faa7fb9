"""A consumer that sits on a delivery loses its channel, and the message goes to someone else."""

import time

import pytest
from pika.spec import Basic, Channel
from support import Broker, x

from harness import against_the_clock

SHORT = """
[amqp]
consumer_timeout = "1s"
"""


@pytest.fixture(scope="module")
def url(make_shared_wardmq):
    return make_shared_wardmq(SHORT).start("--dev").url()


@pytest.mark.parametrize("take", [Basic.Consume, Basic.Get])
def test_unacked_delivery_closes_only_its_channel_and_is_requeued(url, take):
    b = Broker(url)
    q, w = b.queue(holding="a"), b.wire()
    w.call(Channel.Open(), 2)
    started = time.monotonic()
    w.call(take(queue=q))
    if take is Basic.Consume:
        w.expect(Basic.Deliver)
    assert "timed out" in w.expect_error(406).reply_text
    assert time.monotonic() - started >= 1
    assert w.get(q, 2).method.redelivered


@against_the_clock
def test_consumers_that_ack_in_time_or_need_not_are_left_alone(make_wardmq, slack):
    b = Broker(make_wardmq(f'[amqp]\nconsumer_timeout = "{slack}s"').start("--dev").url())
    prompt, carefree = (
        b.consume(b.queue(holding="abcdefghij"), prefetch=1),
        b.consume(b.queue(holding="a"), auto_ack=True),
    )
    patient = b.consume(b.queue(x(consumer_timeout=60_000), "a"))
    for _ in range(10):
        time.sleep(0.25 * slack)
        prompt.ch.basic_ack(prompt.take(1)[0].tag)
    prompt.only(0)
    assert prompt.ch.is_open and carefree.ch.is_open and patient.ch.is_open


def test_queue_can_ask_for_a_shorter_timeout(make_wardmq):
    b = Broker(make_wardmq().start("--dev").url())
    w = b.wire()
    w.get(b.queue(x(consumer_timeout=100), "a"), no_ack=False)
    w.expect_error(406)
