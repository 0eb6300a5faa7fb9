"""The series of single queues and exchanges, and the filters on them."""

import socket
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import pika
import pytest
from pika.exceptions import NackError
from storage_support import await_checkpoint

from harness import against_the_clock, eventually, refused, usage, web
from harness.metrics import Page

AGE = "wardmq_queue_oldest_message_age_seconds"
GUEST = web.basic("guest", "guest")
PERSISTENT = pika.BasicProperties(delivery_mode=2)
TO_GRAVE = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "grave"}


@pytest.fixture(scope="module")
def site(make_shared_wardmq):
    site = make_shared_wardmq().start("--dev")
    site.channel().queue_declare("grave")
    return site


def scrape(site, path="/metrics", **filters):
    return Page(f"{site.http_url}{path}?{urlencode(filters, doseq=True)}", GUEST)


def figures(site, queue, *names):
    page = scrape(site, queue=f"^{queue}$")
    return [page.value(f"wardmq_queue_{name}") for name in names]


def losses(site, queue):
    return figures(site, queue, "expired_total", "dead_lettered_total", "dropped_total", "refused_total")


def test_a_queue_shows_its_depth_and_flows_with_its_owner(site):
    site.add_user("alice", "apps")
    channel = site.channel("alice")
    channel.queue_declare("orders")
    for _ in range(4):
        channel.basic_publish("", "orders", b"12345")
    channel.basic_ack(channel.basic_get("orders")[0].delivery_tag)
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("orders", print)
    names = ("messages", "bytes", "consumer_count", "published_total", "delivered_total", "acked_total")
    eventually(lambda: figures(site, "orders", *names), [3, 15, 1, 4, 2, 1])
    assert scrape(site, queue="orders").labels(AGE) == [{"namespace": "/", "queue": "orders", "owner": "user:alice"}]
    site.cli("transfer", "queue", "orders", "group:apps")
    assert scrape(site).value("wardmq_queue_messages", owner="group:apps") == 3


@pytest.mark.parametrize(
    ("queue", "route", "dead_lettered"),
    [("routed", TO_GRAVE, 1), ("plain", {}, 0), ("astray", {"x-dead-letter-exchange": "amq.direct"}, 0)],
)
def test_what_leaves_unacknowledged_is_either_dead_lettered_or_dropped(site, queue, route, dead_lettered):
    def expected(expired, gone):
        return [expired, gone * dead_lettered, gone * (1 - dead_lettered), 0]

    channel = site.channel()
    channel.queue_declare(queue, arguments={"x-max-length": 2, **route})
    channel.basic_publish("", queue, b"", pika.BasicProperties(expiration="1"))
    eventually(lambda: losses(site, queue), expected(1, 1))
    for _ in range(5):
        channel.basic_publish("", queue, b"")
    eventually(lambda: losses(site, queue), expected(1, 4))
    channel.basic_reject(channel.basic_get(queue)[0].delivery_tag, requeue=False)
    eventually(lambda: losses(site, queue), expected(1, 5))
    transactional = channel.connection.channel()
    transactional.tx_select()
    transactional.basic_reject(transactional.basic_get(queue)[0].delivery_tag, requeue=False)
    transactional.tx_commit()
    eventually(lambda: losses(site, queue), expected(1, 6))


def test_a_dead_letter_that_waits_counts_once_it_has_left(site):
    channel = site.channel()
    arguments = {"x-queue-type": "quorum", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    arguments |= {**TO_GRAVE, "x-dead-letter-routing-key": "late"}
    channel.queue_declare("patient", durable=True, arguments=arguments)
    channel.basic_publish("", "patient", b"", pika.BasicProperties(expiration="1"))
    eventually(lambda: figures(site, "patient", "dead_letters_waiting"), [1])
    assert losses(site, "patient") == [1, 0, 0, 0]
    channel.queue_declare("late", durable=True)
    eventually(lambda: losses(site, "patient"), [1, 1, 0, 0])


def test_exchanges_count_publishes_once_and_only_those_that_took_effect(site):
    site.cli("namespace", "add", "shop")
    channel = site.connect(namespace="shop").channel()
    channel.queue_declare("q", arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    for exchange in "bound", "loose":
        channel.exchange_declare(exchange)
    channel.queue_bind("q", "bound", "")
    channel.tx_select()
    for end in channel.tx_rollback, channel.tx_commit:
        for exchange in "bound", "loose", "bound", "loose", "":
            channel.basic_publish(exchange, "", b"", mandatory=not exchange)
        end()
    for exchange in "loose", "bound":
        channel.basic_publish(exchange, "", b"")
    with refused(406):
        channel.tx_commit()
    with pytest.raises(NackError):
        site.channel(namespace="shop").basic_publish("bound", "", b"")

    page = scrape(site, namespace="shop")
    counts = [
        [page.value(f"wardmq_exchange_{name}_total", exchange=exchange) for name in ("published", "unroutable")]
        for exchange in ("bound", "loose")
    ]
    assert counts == [[3, 0], [2, 2]] and page.value("wardmq_queue_refused_total") == 1
    unroutable = "wardmq_messages_unroutable_total"
    assert [page.value(unroutable, namespace="shop", result=each) for each in ("dropped", "returned")] == [2, 1]


def test_the_age_is_that_of_the_oldest_message_until_it_is_acknowledged(site):
    def age():
        return scrape(site, queue="^aging$").value(AGE)

    channel = site.channel()
    channel.queue_declare("aging", arguments={"x-max-priority": 5})
    assert age() == 0
    channel.basic_publish("", "aging", b"old")
    eventually(lambda: age() > 0.5)
    tag, old = channel.basic_get("aging")[0].delivery_tag, age()
    second_sent = time.monotonic()
    for priority in 0, 5:
        channel.basic_publish("", "aging", b"new", pika.BasicProperties(priority=priority))
    assert age() >= old > 0.5
    channel.basic_nack(tag, requeue=True)
    assert channel.basic_get("aging")[2] == b"new" and age() >= old
    method, _, body = channel.basic_get("aging")
    channel.basic_ack(method.delivery_tag)
    channel.queue_declare("aging", passive=True)
    assert body == b"old" and age() <= time.monotonic() - second_sent + 0.01
    channel.close()
    site.channel().queue_purge("aging")
    assert age() == 0

    site.channel().queue_declare("log", durable=True, arguments={"x-queue-type": "stream"})
    assert figures(site, "log", "messages", "oldest_message_age_seconds") == [0, None]


@against_the_clock
def test_the_age_outlasts_a_restart_and_is_read_from_the_disk_once(make_wardmq, slack):
    site, queues, size = make_wardmq('[storage]\nmemory_budget = "64 KiB"'), 20, 100_000
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    an_hour_ago = ["env", f"LD_PRELOAD={library}", "FAKETIME=-1h", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
    channel = site.start("--dev", wrapper=[*an_hour_ago, "FAKETIME_DISABLE_SHM=1"]).channel()
    for number in range(queues):
        channel.queue_declare(f"q{number}", durable=True)
        channel.basic_publish("", f"q{number}", b"m" * size, PERSISTENT)
    await_checkpoint(site.data_dir)
    site.restart()

    def bytes_read_by_a_scrape():
        before = usage.bytes_read_from_files(site.pid)
        ages = [each.value for each in scrape(site).samples if each.name == AGE]
        assert len(ages) == queues and all(3599 < age < 4000 for age in ages)
        return usage.bytes_read_from_files(site.pid) - before

    # After a start the broker checks each first message for expiry, and keeps it in memory until the queue is idle.
    eventually(lambda: usage.bytes_read_from_files(site.pid) > queues * size)
    time.sleep(2.5 * slack)
    first, second = bytes_read_by_a_scrape(), bytes_read_by_a_scrape()
    assert second < size < first


@pytest.fixture(scope="module")
def crowded(make_shared_wardmq):
    """Over a thousand queues of guest's, with names so long that their page fills a socket, and two of Bob's."""
    site = make_shared_wardmq().start("--dev")
    site.add_user("bob", "apps")
    site.cli("namespace", "add", "far")
    site.cli("scope", "add", "bob", "queues:create", "-n", "far")
    for namespace in "/", "far":
        site.channel("bob", namespace=namespace).queue_declare("mail")
    channel = site.channel()
    for number in range(2000):
        channel.queue_declare(f"{number:0250}")
    return site


def test_every_queue_has_series_unless_the_scraper_leaves_it_out(crowded):
    def queues(**filters):
        page = scrape(crowded, metric="^wardmq_queue_messages$", **filters)
        assert page.names <= {"wardmq_queue_messages"}
        return sorted((each["namespace"], each["queue"]) for each in page.labels("wardmq_queue_messages"))

    assert len(queues()) == len(queues(namespace=["/", "far"], owner=["bob", "group:admins"])) == 2002
    assert queues(owner="user:bob") == queues(queue="^(?!0)") == [("/", "mail"), ("far", "mail")]
    assert queues(namespace="far") == queues(vhost="far", owner="bob", queue="ai") == [("far", "mail")]
    assert queues(namespace="missing") == queues(owner="group:bob") == []
    detailed = scrape(crowded, "/metrics/detailed", family="queue_consumer_count", vhost="/", queue="^mail$")
    assert detailed.labels("rabbitmq_detailed_queue_consumers") == [{"vhost": "/", "queue": "mail"}]


@pytest.mark.parametrize("query", ["queue=(", "queue=a&queue=b", "metric=(", "owner=group:", "qeue=a", "family=x"])
def test_a_filter_that_makes_no_sense_is_refused_by_name(site, query):
    answer = web.send("GET", f"{site.http_url}/metrics?{query}", headers=GUEST)
    assert answer.status == 400 and query.partition("=")[0] in answer.content.decode()


def test_one_user_cannot_hold_many_pages_unread(crowded):
    def status(headers):
        return web.send("GET", f"{crowded.http_url}/metrics?queue=mail", headers=headers).status

    other = web.basic("boss", crowded.add_user("boss", "admins"))
    with ExitStack() as stack:
        for _ in range(8):
            unread = stack.enter_context(socket.socket())
            unread.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            unread.connect(("127.0.0.1", crowded.http_port))
            unread.sendall(
                f"GET /metrics HTTP/1.1\r\nHost: a\r\nAuthorization: {other['Authorization']}\r\n\r\n".encode()
            )
            assert unread.recv(12) == b"HTTP/1.1 200"
        assert (status(other), status(GUEST)) == (503, 200)
    eventually(lambda: status(other), 200)


@pytest.mark.parametrize("path", ["/metrics", "/metrics/per-object", "/metrics/detailed"])
def test_each_page_takes_the_right_and_shows_only_what_the_caller_may_see(make_wardmq, path):
    site = make_wardmq().start("--dev")
    for user in "member", "partial", "nosy":
        site.add_user(user)
    site.cli("team", "add", "pay", "--member", "member")
    site.cli("scope", "add", "partial", "metrics:get")
    site.cli("scope", "add", "partial", "queues:get", "--on", "ship.*")
    site.cli("scope", "add", "nosy", "queues:get")
    site.channel("member").queue_declare("pay.in")
    site.channel().queue_declare("ship.out")
    families = ("queue_metrics", "exchange_names", "vhost_status", "node_metrics", "connection_churn_metrics")
    url = f"{site.http_url}{path}?" + (urlencode({"family": families}, doseq=True) if "detailed" in path else "")

    def seen(user):
        samples = Page(url, web.basic(user, site.password(user))).samples
        names = {each.labels.get("queue") or each.labels.get("exchange") for each in samples} - {None}
        return names, any("fds" in each.name or "opened" in each.name for each in samples)

    assert (seen("member"), seen("partial")) == (({"pay.in"}, False), ({"ship.out"}, True))
    assert web.send("GET", url, headers=web.basic("nosy", site.password("nosy"))).status == 403
