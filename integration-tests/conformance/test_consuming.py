from pika.spec import Basic, Queue
from support import bodies, x


def test_deliveries_keep_order_and_carry_their_origin(b):
    ex = b.exchange()
    consumer = b.consume(b.bound(ex, "k"))
    b.publish("k", *"abc", exchange=ex)
    got = consumer.take(3)
    assert [(m.tag, m.body) for m in got] == [(1, "a"), (2, "b"), (3, "c")]
    for m in (message.method for message in got):
        assert (m.consumer_tag, m.exchange, m.routing_key) == (consumer.tag, ex, "k")
        assert not m.redelivered


def test_get_reports_the_messages_left_and_then_get_empty(b, w):
    q = b.queue(holding="ab")
    assert [w.get(q).method.message_count for _ in range(2)] == [1, 0]
    w.send(Basic.Get(queue=q))
    w.expect(Basic.GetEmpty)


def test_get_and_consume_on_a_missing_queue_get_404(b, w):
    w.channel_error(404, Basic.Get(queue=b.queue_name()))
    w.channel_error(404, Basic.Consume(queue=b.queue_name()))


def test_closing_a_channel_requeues_what_was_not_acked_as_redelivered(b):
    q = b.queue(holding="abc")
    consumer = b.consume(q)
    consumer.ch.basic_ack(consumer.take(3)[1].tag)
    consumer.ch.close()
    again = b.consume(q).only(2)
    assert [(m.body, m.method.redelivered) for m in again] == [("a", True), ("c", True)]


def test_ack_multiple_covers_tags_up_to_the_given_one(b):
    q = b.queue(holding="abcd")
    consumer = b.consume(q)
    consumer.ch.basic_ack(consumer.take(4)[2].tag, multiple=True)
    consumer.ch.close()
    assert b.drain(q, 1) == ["d"]


def test_ack_multiple_with_tag_zero_covers_everything(b):
    q = b.queue(holding="abc")
    consumer = b.consume(q)
    consumer.take(3)
    consumer.ch.basic_ack(0, multiple=True)
    consumer.ch.close()
    b.consume(q).only(0)


def test_double_ack_gets_406(b, w):
    ack = Basic.Ack(w.get(b.queue(holding="a"), no_ack=False).method.delivery_tag)
    w.send(ack)
    w.channel_error(406, ack)


def test_reject_and_nack_of_an_unknown_tag_get_406(w):
    w.channel_error(406, Basic.Reject(9))
    w.channel_error(406, Basic.Nack(9))


def test_reject_without_requeue_discards(b):
    q = b.queue(holding="ab")
    b.reject_one(q)
    assert bodies(b.consume(q).only(1)) == ["b"]


def test_requeued_messages_return_to_their_original_position(b):
    q, ch = b.queue(holding="abcd"), b.channel()
    held = [b.get(q, ch) for _ in range(3)]
    for i in 1, 2, 0:
        ch.basic_reject(held[i].tag, requeue=True)
    b.expect_ready(q, 4)
    got = b.consume(q).take(4)
    assert bodies(got) == list("abcd")
    assert [m.method.redelivered for m in got] == [True, True, True, False]


def test_nack_multiple_redelivers_under_new_tags(b):
    consumer = b.consume(b.queue(holding="abc"))
    consumer.ch.basic_nack(consumer.take(3)[1].tag, multiple=True, requeue=True)
    assert [(m.tag, m.body) for m in consumer.only(2)] == [(4, "a"), (5, "b")]


def test_recover_redelivers_everything_unacked(b):
    consumer = b.consume(b.queue(holding="ab"))
    consumer.take(2)
    consumer.ch.basic_recover(requeue=True)
    assert [(m.body, m.method.redelivered) for m in consumer.only(2)] == [("a", True), ("b", True)]


def test_prefetch_limits_unacked_deliveries_and_an_ack_frees_one_slot(b):
    consumer = b.consume(b.queue(holding="abcde"), prefetch=2)
    consumer.ch.basic_ack(consumer.only(2)[0].tag)
    assert bodies(consumer.only(1)) == ["c"]


def test_prefetch_applies_to_each_consumer_separately(b):
    ch = b.channel(prefetch=2)
    for consumer in [b.consume(b.queue(holding="abc"), ch) for _ in range(2)]:
        assert bodies(consumer.only(2)) == ["a", "b"]


def test_global_prefetch_is_shared_by_the_channels_consumers(b):
    ch = b.channel(prefetch=3, global_qos=True)
    b.consume(b.queue(holding="ab"), ch).take(2)
    assert bodies(b.consume(b.queue(holding="xyz"), ch).only(1)) == ["x"]


def test_no_ack_consumer_ignores_prefetch_and_nothing_comes_back(b):
    q = b.queue(holding="abc")
    consumer = b.consume(q, prefetch=1, auto_ack=True)
    consumer.take(3)
    consumer.ch.close()
    assert b.drain(q) == []


def test_cancel_stops_deliveries_but_leaves_unacked_messages_ackable(b, w):
    q = b.queue(holding="a")
    w.call(Basic.Consume(queue=q, consumer_tag="c"))
    tag = w.expect(Basic.Deliver).method.delivery_tag
    assert w.call(Basic.Cancel("c")).consumer_tag == "c"
    b.publish(q, "b")
    assert b.drain(q) == ["b"]
    w.send(Basic.Ack(tag))
    w.sync()


def test_deleting_a_queue_cancels_its_consumers_and_keeps_the_channel(b, w):
    q = b.queue()
    w.call(Basic.Consume(queue=q, consumer_tag="c"))
    b.ch.queue_delete(q)
    cancel = w.expect(Basic.Cancel).method
    assert (cancel.consumer_tag, cancel.nowait) == ("c", True)
    w.sync()


def test_exclusive_consumer_locks_out_others_until_cancelled(b, w):
    q = b.queue()
    owner = b.consume(q, exclusive=True)
    w.channel_error(403, Basic.Consume(queue=q))
    owner.cancel()
    w.call(Basic.Consume(queue=q))


def test_empty_consumer_tags_are_replaced_by_distinct_ones(b, w):
    q = b.queue()
    tags = {w.call(Basic.Consume(queue=q)).consumer_tag for _ in range(3)}
    assert len(tags - {""}) == 3


def test_duplicate_consumer_tag_gets_530(b, w):
    w.call(Basic.Consume(queue=b.queue(), consumer_tag="c"))
    w.connection_error(530, Basic.Consume(queue=b.queue(), consumer_tag="c"))


def test_idle_consumers_are_served_round_robin(b):
    q = b.queue()
    consumers = [b.consume(q) for _ in range(3)]
    b.publish(q, *"abcdef")
    assert sorted("".join(bodies(c.take(2))) for c in consumers) == ["ad", "be", "cf"]


def test_lower_priority_consumer_is_served_only_while_the_higher_is_full(b):
    q = b.queue()
    low, high = b.consume(q), b.consume(q, prefetch=2, arguments=x(priority=5))
    b.publish(q, *"abcd")
    assert (bodies(high.take(2)), bodies(low.take(2))) == (["a", "b"], ["c", "d"])


def test_single_active_consumer_gets_everything_until_it_cancels(b):
    q = b.queue(x(single_active_consumer=True))
    first, second = b.consume(q, auto_ack=True), b.consume(q, auto_ack=True)
    b.publish(q, *"abc")
    assert bodies(first.take(3)) == list("abc")
    first.cancel()
    b.publish(q, "d")
    assert bodies(second.only(1)) == ["d"]


def test_ack_for_a_deleted_queue_is_harmless(b, w):
    q = b.queue(holding="a")
    tag = w.get(q, no_ack=False).method.delivery_tag
    w.call(Queue.Delete(queue=q))
    w.send(Basic.Ack(tag))
    w.sync()
