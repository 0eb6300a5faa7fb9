"""Dead-lettering, expiry, length limits, priorities and delivery limits, where they meet each other."""

import time

import pytest
from pika.spec import Basic, Confirm, Tx
from support import bodies, only_wardmq, x
from wire import properties


def deaths(message):
    return [(death["queue"], death["reason"], death["count"]) for death in message.headers["x-death"]]


def test_retry_loop_lists_the_latest_death_first_and_remembers_first_and_last(b):
    work = b.queue_name()
    wait = b.queue(x(message_ttl=1, dead_letter_exchange="", dead_letter_routing_key=work))
    b.ch.queue_declare(work, arguments=x(dead_letter_exchange="", dead_letter_routing_key=wait))
    b.publish(work, "m")
    for _ in range(2):
        b.reject_one(work)
    letter = b.get(work)
    assert deaths(letter) == [(wait, "expired", 2), (work, "rejected", 2)]
    assert (letter.headers["x-first-death-queue"], letter.headers["x-first-death-reason"]) == (work, "rejected")
    assert (letter.headers["x-last-death-queue"], letter.headers["x-last-death-reason"]) == (wait, "expired")


def test_cycle_through_two_queues_without_a_rejection_ends(b):
    to_first, to_second = b.exchange("fanout"), b.exchange("fanout")
    first, second = (b.queue(x(message_ttl=1, dead_letter_exchange=ex)) for ex in (to_second, to_first))
    b.ch.queue_bind(first, to_first)
    b.ch.queue_bind(second, to_second)
    watcher = b.bound(to_first)
    b.publish(first, "m")
    [letter] = b.consume(watcher).only(1)
    assert deaths(letter) == [(second, "expired", 1), (first, "expired", 1)]


def test_full_queue_that_dead_letters_to_itself_settles(b):
    assert b.drain(b.queue(x(max_length=1, dead_letter_exchange=""), "abc")) == ["c"]


def test_dead_letter_keeps_its_cc_and_bcc_keys_when_no_key_is_set(b):
    ex, dlx = b.exchange(), b.exchange()
    q = b.queue(x(dead_letter_exchange=dlx))
    b.ch.queue_bind(q, ex, "to")
    targets = [b.bound(dlx, key) for key in ("to", "cc", "bcc")]
    b.publish("to", "m", exchange=ex, headers={"CC": ["cc"], "BCC": ["bcc"]})
    b.reject_one(q)
    for letter in map(b.get, targets):
        assert "BCC" not in letter.headers
        assert letter.headers["x-death"][0]["routing-keys"] == ["to", "cc"]


@only_wardmq
def test_dead_letter_routing_key_removes_the_cc_header(b):
    q, dead = b.dead_lettering()
    b.publish(q, "m", headers={"CC": [b.queue_name()]})
    b.reject_one(q)
    assert "CC" not in b.get(dead).headers


def test_dead_letter_exchange_may_be_internal_and_use_its_alternate(b):
    alternate = b.exchange("fanout")
    dlx = b.exchange("direct", {"alternate-exchange": alternate}, internal=True)
    q, rest = b.queue(x(dead_letter_exchange=dlx), "m"), b.bound(alternate)
    b.reject_one(q)
    assert b.get(rest).body == "m"


def test_dead_letter_exchange_need_not_exist_until_it_is_used(b):
    dlx = b.exchange_name()
    q = b.queue(x(dead_letter_exchange=dlx), "m")
    b.ch.exchange_declare(dlx, "fanout")
    dead = b.bound(dlx)
    b.reject_one(q)
    assert b.get(dead).body == "m"


def test_dead_letter_without_an_exchange_is_dropped(b):
    q = b.queue(x(dead_letter_exchange=b.exchange_name(), max_length=1), "ab")
    assert b.drain(q) == ["b"]


def test_nack_multiple_dead_letters_in_order_with_properties_intact(b):
    q, dead = b.dead_lettering()
    b.publish(q, *"abc", delivery_mode=2, priority=3, correlation_id="c", user_id=b.params.credentials.username)
    consumer = b.consume(q)
    consumer.ch.basic_nack(consumer.take(3)[-1].tag, multiple=True, requeue=False)
    letters = b.consume(dead).only(3)
    assert bodies(letters) == list("abc")
    assert {(m.props.delivery_mode, m.props.priority, m.props.correlation_id) for m in letters} == {(2, 3, "c")}


def test_purge_and_delete_dead_letter_nothing(b):
    q, dead = b.dead_lettering("a")
    b.ch.queue_purge(q)
    b.publish(q, "b")
    b.ch.queue_delete(q)
    b.consume(dead).only(0)


def test_reject_in_a_transaction_dead_letters_on_commit(b, w):
    q, dead = b.dead_lettering("m")
    w.call(Tx.Select())
    w.send(Basic.Reject(w.get(q, no_ack=False).method.delivery_tag, requeue=False))
    w.sync()
    assert b.drain(dead) == []
    w.call(Tx.Commit())
    assert b.get(dead).body == "m"


@pytest.mark.parametrize("history", ["text", [1, "a"], [{"queue": 1}]], ids=["text", "scalars", "partial"])
def test_malformed_x_death_from_a_client_does_not_stop_dead_lettering(b, history):
    q, dead = b.dead_lettering()
    b.publish(q, "m", headers={"x-death": history})
    b.reject_one(q)
    assert b.get(dead).headers["x-death"][0]["queue"] == q


@pytest.mark.parametrize(("queue_ttl", "expiration"), [(20, "600000"), (600_000, "20")])
def test_the_lower_of_two_ttls_applies(b, queue_ttl, expiration):
    q, dead = b.dead_lettering(message_ttl=queue_ttl)
    b.publish(q, "m", expiration=expiration)
    assert deaths(b.get(dead)) == [(q, "expired", 1)]


def test_expired_message_behind_a_live_one_is_never_delivered(b):
    q, dead = b.dead_lettering("a")
    b.publish(q, "b", expiration="1")
    b.publish(q, "c")
    time.sleep(0.05)
    assert bodies(b.consume(q).only(2)) == ["a", "c"]
    assert b.get(dead).body == "b"


def test_unacked_message_does_not_expire_until_it_is_requeued(b):
    q, dead = b.dead_lettering(message_ttl=50)
    consumer = b.consume(q)
    b.publish(q, "m")
    [held] = consumer.take(1)
    time.sleep(0.15)
    assert b.drain(dead) == []
    consumer.ch.basic_reject(held.tag, requeue=True)
    assert b.get(dead).body == "m"
    consumer.only(0)


def test_ttl_starts_afresh_in_the_dead_letter_queue(b):
    dead = b.queue(x(message_ttl=60_000))
    q = b.queue(x(dead_letter_exchange="", dead_letter_routing_key=dead))
    b.publish(q, "m", expiration="0")
    b.expect_ready(dead, 1)
    assert b.drain(dead) == ["m"]


@pytest.mark.parametrize("expiration", ["-1", "1.5", "", " 1", "9" * 30])
def test_invalid_expiration_gets_406(b, w, expiration):
    w.publish(b.queue(), props=properties(expiration=expiration))
    w.expect_error(406, Basic.Publish)


def test_unacked_messages_do_not_count_towards_max_length(b):
    q = b.queue(x(max_length=1, overflow="reject-publish"), "a")
    b.get(q, b.channel())
    b.publish(q, "b")
    assert b.drain(q) == ["b"]


def test_requeue_into_a_full_queue_drops_the_head(b):
    (q, dead), ch = b.dead_lettering("a", max_length=1), b.channel()
    held = b.get(q, ch)
    b.publish(q, "b")
    ch.basic_reject(held.tag, requeue=True)
    assert deaths(b.get(dead)) == [(q, "maxlen", 1)]
    assert b.drain(q) == ["b"]


def test_max_length_zero_delivers_only_to_a_waiting_consumer(b):
    q, dead = b.dead_lettering("a", max_length=0)
    consumer = b.consume(q)
    b.publish(q, "b")
    assert (b.get(dead).body, bodies(consumer.only(1))) == ("a", ["b"])


def test_message_over_max_length_bytes_pushes_out_everything_and_itself(b):
    q, dead = b.dead_lettering(["ab", "too long"], max_length_bytes=4)
    assert (b.drain(dead, 2), b.drain(q)) == (["ab", "too long"], [])


def test_reject_publish_by_bytes_takes_what_still_fits(b, w):
    q = b.queue(x(max_length_bytes=5, overflow="reject-publish"))
    w.call(Confirm.Select())
    for body in b"aaa", b"bbb", b"cc", b"d":
        w.publish(q, body)
    assert w.confirms(4) == [True, False, True, False]
    assert b.drain(q) == ["aaa", "cc"]


def test_one_full_queue_nacks_a_fanout_that_the_others_still_get(b, w):
    ex = b.exchange("fanout")
    roomy, full = b.bound(ex), b.queue(x(max_length=1, overflow="reject-publish"), "a")
    b.ch.queue_bind(full, ex)
    w.call(Confirm.Select())
    w.publish("", b"b", exchange=ex, mandatory=True)
    assert w.confirms(1) == [False]
    assert (b.drain(roomy, 1), b.drain(full)) == (["b"], ["a"])


def test_priority_above_the_maximum_counts_as_the_maximum(b):
    q = b.queue(x(max_priority=2))
    for body, priority in ("a", 1), ("b", 2), ("c", 200), ("d", 2):
        b.publish(q, body, priority=priority)
    got = b.consume(q).take(4)
    assert [(m.body, m.props.priority) for m in got] == [("b", 2), ("c", 200), ("d", 2), ("a", 1)]


def test_requeued_message_returns_to_its_own_priority(b):
    q, ch = b.queue(x(max_priority=9)), b.channel()
    b.publish(q, "a", "b", priority=4)
    held = b.get(q, ch)
    b.publish(q, "high", priority=5)
    b.publish(q, "low", priority=3)
    ch.basic_reject(held.tag, requeue=True)
    b.expect_ready(q, 4)
    assert b.drain(q) == ["high", "a", "b", "low"]


def test_queue_ttl_reaches_every_priority(b):
    q, dead = b.dead_lettering(max_priority=3, message_ttl=20)
    for priority in range(4):
        b.publish(q, str(priority), priority=priority)
    assert sorted(b.drain(dead, 4)) == list("0123")


def test_closing_a_channel_counts_towards_the_delivery_limit(b):
    q, dead = b.dead_lettering("m", durable=True, queue_type="quorum", delivery_limit=1)
    for count in 0, 1:
        consumer = b.consume(q)
        assert consumer.take(1)[0].headers.get("x-delivery-count", 0) == count
        consumer.ch.close()
    assert deaths(b.get(dead)) == [(q, "delivery_limit", 1)]


def test_quorum_queue_gives_up_after_twenty_redeliveries_by_default(b):
    q, dead = b.dead_lettering("m", durable=True, queue_type="quorum")
    consumer = b.consume(q, prefetch=1)
    for _ in range(21):
        consumer.ch.basic_nack(consumer.take(1)[0].tag)
    consumer.only(0)
    assert deaths(b.get(dead)) == [(q, "delivery_limit", 1)]


@pytest.mark.parametrize("limit", [-1, -5])
def test_negative_delivery_limit_is_no_limit(b, limit):
    consumer = b.consume(b.queue(x(queue_type="quorum", delivery_limit=limit), "m", durable=True), prefetch=1)
    for _ in range(25):
        consumer.ch.basic_nack(consumer.take(1)[0].tag)
    assert consumer.take(1)[0].headers["x-delivery-count"] == 25


def test_classic_queue_adds_no_delivery_count(b):
    q = b.queue(holding="m")
    b.reject_one(q, requeue=True)
    assert b.get(q).props.headers is None
