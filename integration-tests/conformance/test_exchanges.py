import pytest
from pika.spec import Basic, Exchange, Queue
from support import x

KEYS = ["", "a", "b", "a.b", "a.c", "a.b.c", "a..c", "a.b.b.c", "ab"]
TABLES = [None, {"a": 1}, {"a": 2}, {"b": "2"}, {"a": 1, "b": "2"}, {"a": 1, "b": "2", "c": 3}]


def test_direct_routes_on_the_exact_key_to_every_match(b):
    ex = b.exchange("direct")
    queues = [b.bound(ex, key) for key in ("k", "k", "K", "#")]
    b.publish("k", "m", exchange=ex)
    assert [b.drain(q) for q in queues] == [["m"], ["m"], [], []]


def test_fanout_ignores_keys_and_delivers_once_per_queue(b):
    ex = b.exchange("fanout")
    queues = [b.bound(ex, "one"), b.bound(ex, "two", "three")]
    b.publish("other", "m", exchange=ex)
    assert [b.drain(q) for q in queues] == [["m"], ["m"]]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("#", KEYS),
        ("*", ["a", "b", "ab"]),
        ("a.*", ["a.b", "a.c"]),
        ("a.#", ["a", "a.b", "a.c", "a.b.c", "a..c", "a.b.b.c"]),
        ("a.#.c", ["a.c", "a.b.c", "a..c", "a.b.b.c"]),
        ("a.*.c", ["a.b.c", "a..c"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_topic_pattern_matches_exactly_these_keys(b, pattern, expected):
    assert b.topic_matches(pattern, KEYS) == expected


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("all", TABLES[4:]), (None, TABLES[4:]), ("any", TABLES[1:2] + TABLES[3:])],
    ids=["all", "default", "any"],
)
def test_headers_exchange_honours_x_match(b, mode, expected):
    match = {"a": 1, "b": "2"} | (x(match=mode) if mode else {})
    assert b.headers_matches(match, TABLES) == expected


def test_x_prefixed_headers_count_only_with_all_with_x(b):
    tables = [{"a": 1}, {"a": 1, "x-b": 2}]
    assert b.headers_matches({"a": 1} | x(match="all", b=2), tables) == tables
    assert b.headers_matches({"a": 1} | x(match="all-with-x", b=2), tables) == tables[1:]


def test_unknown_x_match_gets_406(b, w):
    bind = Queue.Bind(queue=b.queue(), exchange=b.exchange("headers"), arguments=x(match="most"))
    w.channel_error(406, bind)


def test_default_exchange_cannot_be_declared_deleted_or_bound_to(b, w):
    w.channel_error(403, Exchange.Declare(exchange="", durable=True))
    w.channel_error(403, Exchange.Delete(exchange=""))
    w.channel_error(403, Queue.Bind(queue=b.queue(), exchange="", routing_key="k"))


def test_standard_exchanges_exist_with_their_types(w):
    kinds = {"direct": "direct", "fanout": "fanout", "topic": "topic"}
    for name, kind in (kinds | {"headers": "headers", "match": "headers"}).items():
        w.call(Exchange.Declare(exchange="amq." + name, passive=True))
        w.call(Exchange.Declare(exchange="amq." + name, type=kind, durable=True))


def test_new_exchange_named_amq_gets_403(b, w):
    w.channel_error(403, Exchange.Declare(exchange="amq." + b.exchange_name()))


def test_passive_exchange_declare_checks_only_existence(b, w):
    w.call(Exchange.Declare(exchange=b.exchange("topic"), type="x", durable=True, passive=True))
    w.channel_error(404, Exchange.Declare(exchange=b.exchange_name(), passive=True))


def test_redeclare_with_another_type_or_durability_gets_406(b, w):
    ex = b.exchange("direct")
    w.call(Exchange.Declare(exchange=ex, type="direct"))
    w.channel_error(406, Exchange.Declare(exchange=ex, type="topic"))
    w.channel_error(406, Exchange.Declare(exchange=ex, type="direct", durable=True))


def test_unknown_exchange_type_is_refused(b, w):
    w.channel_error(406, Exchange.Declare(exchange=b.exchange_name(), type="no-such-type"))


def test_publishing_to_an_internal_exchange_gets_403(b, w):
    w.publish("k", exchange=b.exchange(internal=True))
    w.expect_error(403, Basic.Publish)


def test_auto_delete_exchange_goes_with_its_last_binding(b):
    ex = b.exchange(auto_delete=True)
    q = b.bound(ex, "one", "two")
    b.ch.queue_unbind(q, ex, "one")
    assert b.exists(ex)
    b.ch.queue_unbind(q, ex, "two")
    b.expect_gone(ex)


def test_delete_if_unused_gets_406_while_bound(b, w):
    ex = b.exchange()
    q = b.bound(ex, "k")
    w.channel_error(406, Exchange.Delete(exchange=ex, if_unused=True))
    b.ch.queue_unbind(q, ex, "k")
    w.call(Exchange.Delete(exchange=ex, if_unused=True))
    assert not b.exists(ex)


def test_deleting_an_exchange_is_idempotent_and_removes_its_bindings(b):
    ex = b.exchange("fanout")
    q = b.bound(ex)
    b.ch.exchange_delete(ex)
    b.ch.exchange_delete(ex)
    b.ch.exchange_declare(ex, "fanout")
    b.publish("", "m", exchange=ex)
    assert b.drain(q) == []


def test_exchange_binding_forwards_under_the_original_exchange_name_until_unbound(b):
    source, inner = b.exchange("topic"), b.exchange("direct", internal=True)
    q = b.bound(inner, "a.b")
    b.ch.exchange_bind(inner, source, "a.*")
    b.publish("a.b", "m", exchange=source)
    got = b.get(q).method
    assert (got.exchange, got.routing_key) == (source, "a.b")
    b.ch.exchange_unbind(inner, source, "a.*")
    b.publish("a.b", "m", exchange=source)
    assert b.drain(q) == []


def test_cycle_of_exchanges_delivers_once(b):
    ring = [b.exchange("fanout") for _ in range(3)]
    for i, ex in enumerate(ring):
        b.ch.exchange_bind(ex, ring[i - 1])
    queues = [b.bound(ex) for ex in ring]
    b.publish("", "m", exchange=ring[0])
    assert [b.drain(q) for q in queues] == [["m"]] * 3


def test_diamond_of_exchanges_delivers_once(b):
    top, left, right = (b.exchange("fanout") for _ in range(3))
    q = b.queue()
    for side in left, right:
        b.ch.exchange_bind(side, top)
        b.ch.queue_bind(q, side)
    b.publish("", "m", exchange=top)
    assert b.drain(q) == ["m"]


def test_alternate_exchange_takes_only_unroutable_messages(b):
    alternate = b.exchange("fanout")
    ex = b.exchange("direct", {"alternate-exchange": alternate})
    routed, rest = b.bound(ex, "k"), b.bound(alternate)
    b.publish("k", "routed", exchange=ex)
    b.ch.basic_publish(ex, "other", b"rest", mandatory=True)  # a return would raise
    assert (b.drain(routed), b.drain(rest)) == (["routed"], ["rest"])


def test_cc_and_bcc_add_routing_keys_and_bcc_is_stripped(b):
    ex = b.exchange()
    queues = [b.bound(ex, key) for key in ("to", "cc", "bcc")]
    b.publish("to", "m", exchange=ex, headers={"CC": ["cc"], "BCC": ["bcc"]})
    for got in map(b.get, queues):
        assert (got.method.routing_key, got.headers) == ("to", {"CC": ["cc"]})
