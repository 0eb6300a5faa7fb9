"""Which consumer gets a message: prefetch, priorities, exclusivity, single active consumers and direct replies."""

import pytest
from pika.spec import Basic, Channel, Confirm, Queue
from support import bodies, only_wardmq, x
from wire import properties

from harness import eventually

REPLY_TO = "amq.rabbitmq.reply-to"


def test_prefetch_applies_only_to_consumers_started_after_it(b):
    ch = b.channel(prefetch=1)
    first = b.consume(b.queue(holding="abcd"), ch)
    ch.basic_qos(prefetch_count=3)
    b.consume(b.queue(holding="abcd"), ch).only(3)
    first.only(1)


def test_consumer_and_channel_prefetch_both_apply(b):
    ch = b.channel(prefetch=3, global_qos=True)
    ch.basic_qos(prefetch_count=2)
    b.consume(b.queue(holding="abc"), ch).only(2)
    second = b.consume(b.queue(holding="xyz"), ch)
    second.take(1)
    ch.basic_ack(0, multiple=True)
    assert bodies(second.take(1)) == ["y"]


def test_raising_the_channel_prefetch_takes_effect_at_once(b):
    consumer = b.consume(b.queue(holding="abcd"), b.channel(prefetch=1, global_qos=True))
    consumer.only(1)
    consumer.ch.basic_qos(prefetch_count=3, global_qos=True)
    assert bodies(consumer.only(2)) == ["b", "c"]


def test_get_ignores_prefetch(b):
    q, ch = b.queue(holding="abc"), b.channel(prefetch=1)
    assert [b.get(q, ch).body for _ in range(3)] == list("abc")


def test_unimplemented_options_get_540(b):
    b.wire().connection_error(540, Basic.Qos(prefetch_size=1))
    b.wire().connection_error(540, Basic.Recover(requeue=False))
    b.wire().connection_error(540, Channel.Flow(active=False))


def test_flow_on_is_answered(w):
    assert w.call(Channel.Flow(active=True)).active


def test_immediate_is_refused_in_the_words_that_clients_match(b, w):
    w.publish(b.queue(), immediate=True)
    assert w.expect_error(540, channel=0).reply_text == "NOT_IMPLEMENTED - immediate=true"


def test_cancelling_an_unknown_tag_succeeds(w):
    assert w.call(Basic.Cancel("nobody")).consumer_tag == "nobody"


def test_ack_multiple_past_the_last_tag_gets_406(b, w):
    w.get(b.queue(holding="a"), no_ack=False)
    w.channel_error(406, Basic.Ack(5, multiple=True))


def test_ack_of_a_no_ack_delivery_gets_406(b, w):
    w.channel_error(406, Basic.Ack(w.get(b.queue(holding="a")).method.delivery_tag))


def test_client_without_the_capability_gets_no_cancel_notification(b):
    q, w = b.queue(), b.socket()
    w.authenticate(capabilities={})
    w.tune()
    w.open()
    w.call(Basic.Consume(queue=q))
    b.ch.queue_delete(q)
    w.expect_silence()


def test_tag_is_free_again_after_a_cancel_notification(b, w):
    q = b.queue()
    w.call(Basic.Consume(queue=q, consumer_tag="c"))
    b.ch.queue_delete(q)
    w.expect(Basic.Cancel)
    w.call(Basic.Consume(queue=b.queue(), consumer_tag="c"))


def test_negative_priority_waits_behind_the_default_and_equals_share(b):
    q = b.queue()
    low = b.consume(q, arguments=x(priority=-1))
    equals = [b.consume(q) for _ in range(2)]
    b.publish(q, *"abcd")
    assert sorted("".join(bodies(c.take(2))) for c in equals) == ["ac", "bd"]
    low.only(0)


def test_consumer_priority_must_be_an_integer(b, w):
    w.channel_error(406, Basic.Consume(queue=b.queue(), arguments=x(priority="high")))


def test_exclusive_consumer_cannot_join_others_but_allows_get(b, w):
    q = b.queue()
    other = b.consume(q)
    w.channel_error(403, Basic.Consume(queue=q, exclusive=True))
    other.cancel()
    b.publish(q, *"ab")
    b.consume(q, prefetch=1, exclusive=True).take(1)
    assert w.get(q).body == b"b"


def test_standby_gets_nothing_while_the_active_consumer_is_full_and_then_all_in_order(b):
    q = b.queue(x(single_active_consumer=True))
    active, standby, third = b.consume(q, prefetch=1), b.consume(q), b.consume(q)
    b.publish(q, *"abc")
    active.take(1)
    standby.only(0)
    assert b.status(q).consumer_count == 3
    active.ch.close()
    assert sorted(bodies(standby.take(3))) == list("abc")
    third.only(0)


def test_single_active_queue_refuses_an_exclusive_consumer(b, w):
    w.channel_error(403, Basic.Consume(queue=b.queue(x(single_active_consumer=True)), exclusive=True))


def test_auto_delete_queue_stays_until_it_has_had_a_consumer_and_goes_with_a_lost_socket(b, w):
    q = b.queue(holding="a", auto_delete=True)
    w.get(q)
    assert b.exists(q)
    w.call(Basic.Consume(queue=q))
    w.sock.close()
    b.expect_gone(q)


@pytest.fixture
def address(b, w):
    """Where replies reach the consumer `c` on `w`."""
    q = b.queue()
    w.call(Basic.Consume(queue=REPLY_TO, consumer_tag="c", no_ack=True))
    w.publish(q, props=properties(reply_to=REPLY_TO))
    return b.get(q).props.reply_to


def test_reply_address_can_be_declared_passively_while_its_consumer_lasts(b, w, address):
    status = b.status(address)
    assert (status.queue, status.message_count, status.consumer_count) == (address, 0, 1)
    w.call(Basic.Cancel("c"))
    w.channel_error(404, Queue.Declare(queue=address, passive=True))


def test_reply_pseudo_queue_can_be_declared_and_deleted_to_no_effect(w):
    for passive in True, False:
        assert w.declare(REPLY_TO, passive=passive).queue == REPLY_TO
    w.call(Queue.Delete(queue=REPLY_TO))


def test_many_replies_arrive_in_order_and_are_confirmed(b, w, address):
    replier = b.wire()
    replier.call(Confirm.Select())
    for number in range(20):
        replier.publish(address, b"%d" % number, mandatory=True)
    assert replier.confirms(20) == [True] * 20
    assert [int(w.expect(Basic.Deliver).body) for _ in range(20)] == list(range(20))


@only_wardmq
def test_reply_to_a_requester_that_left_is_unroutable(b, w, address):
    w.call(Channel.Close(200, "", 0, 0))
    eventually(lambda: b.routable(address), False)


def test_reply_consumer_must_be_no_ack_and_alone_on_its_channel(w):
    w.channel_error(406, Basic.Consume(queue=REPLY_TO))
    w.call(Basic.Consume(queue=REPLY_TO, no_ack=True))
    w.channel_error(406, Basic.Consume(queue=REPLY_TO, no_ack=True))
