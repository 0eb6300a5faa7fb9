from pika import BasicProperties
from pika.spec import Basic, Channel, Confirm, Tx
from wire import properties

REPLY_TO = "amq.rabbitmq.reply-to"


def test_unroutable_message_is_dropped_silently(b, w):
    w.publish(b.queue_name())
    w.sync()
    w.expect_silence()


def test_publishing_to_a_missing_exchange_gets_404(b, w):
    w.publish("k", exchange=b.exchange_name())
    w.expect_error(404, Basic.Publish)


def test_unroutable_mandatory_message_is_returned_whole(b, w):
    ex, props = b.exchange(), properties(message_id="m1", headers={"k": "v"})
    w.publish("k", b"lost", props, exchange=ex, mandatory=True)
    back = w.expect(Basic.Return)
    assert (back.method.reply_code, back.method.reply_text) == (312, "NO_ROUTE")
    assert (back.method.exchange, back.method.routing_key) == (ex, "k")
    assert (back.props, back.body) == (props, b"lost")


def test_return_comes_before_the_confirm(b, w):
    w.call(Confirm.Select())
    w.publish(b.queue_name(), mandatory=True)
    w.expect(Basic.Return)
    assert w.confirms(1) == [True]


def test_immediate_gets_540(b, w):
    w.publish(b.queue(), immediate=True)
    w.expect_error(540, Basic.Publish, 0)


def test_every_publish_is_confirmed_once_counting_from_confirm_select(b, w):
    keys = [b.queue(), b.queue(durable=True), b.queue_name()]
    w.publish(keys[0])
    w.call(Confirm.Select())
    for i in range(300):
        w.publish(keys[i % 3], props=properties(delivery_mode=2))
    assert w.confirms(300) == [True] * 300
    w.sync()
    b.expect_ready(keys[1], 100)


def test_pipelined_publishes_are_delivered_in_order(b, w):
    q = b.queue()
    consumer = b.consume(q, auto_ack=True)
    for i in range(1000):
        w.publish(q, b"%d" % i)
    assert [int(m.body) for m in consumer.take(1000)] == list(range(1000))


def test_user_id_of_someone_else_gets_406(b, w):
    q = b.queue()
    w.publish(q, props=properties(user_id="conf-someone-else"))
    w.expect_error(406, Basic.Publish)
    assert b.drain(q) == []


def test_transactional_publishes_appear_only_on_commit(b, w):
    q = b.queue()
    w.call(Tx.Select())
    w.publish(q, b"a")
    w.publish(q, b"b")
    w.sync()
    assert b.drain(q) == []
    w.call(Tx.Commit())
    assert b.drain(q, 2) == ["a", "b"]


def test_rollback_discards_publishes_and_starts_a_new_transaction(b):
    q, ch = b.queue(), b.channel()
    ch.tx_select()
    ch.basic_publish("", q, b"dropped")
    ch.tx_rollback()
    ch.basic_publish("", q, b"kept")
    ch.tx_commit()
    assert b.drain(q, 1) == ["kept"]


def test_only_committed_acks_take_effect(b):
    q, ch = b.queue(holding="ab"), b.channel()
    ch.tx_select()
    ch.basic_ack(b.get(q, ch).tag)
    ch.tx_commit()
    ch.basic_ack(b.get(q, ch).tag)
    ch.tx_rollback()
    assert b.drain(q) == []  # rollback leaves it unacked; it does not requeue
    ch.close()
    assert b.drain(q, 1) == ["b"]


def test_commit_and_rollback_outside_a_transaction_get_406(w):
    w.channel_error(406, Tx.Commit())
    w.channel_error(406, Tx.Rollback())


def test_confirm_select_on_a_transactional_channel_gets_406(w):
    w.call(Tx.Select())
    w.channel_error(406, Confirm.Select())


def test_publishes_sent_just_before_channel_close_are_kept(b, w):
    q = b.queue()
    for _ in range(200):
        w.publish(q)
    w.call(Channel.Close(200, "", 0, 0))
    b.expect_ready(q, 200)


def test_direct_reply_to_carries_a_reply_to_the_requester(b, w):
    q = b.queue()
    w.call(Basic.Consume(queue=REPLY_TO, consumer_tag="c", no_ack=True))
    w.publish(q, b"ping", properties(reply_to=REPLY_TO))
    address = b.get(q).props.reply_to
    assert address.startswith(REPLY_TO + ".")
    b.channel().basic_publish("", address, b"pong", BasicProperties(correlation_id="1"))
    reply = w.expect(Basic.Deliver)
    assert (reply.method.consumer_tag, reply.body) == ("c", b"pong")
    assert reply.props == properties(correlation_id="1")


def test_direct_reply_to_without_a_reply_consumer_gets_406(b, w):
    w.publish(b.queue(), props=properties(reply_to=REPLY_TO))
    w.expect_error(406, Basic.Publish)
