"""What the broker asks of the kernel, seen and failed with strace."""

import re
import time

import pytest
from pika.spec import Basic, Confirm, Exchange, Queue, Tx
from storage_support import Publisher, connect, drain, frames, post
from wire import HEARTBEAT, frame

from harness import PATIENCE, eventually


def start_traced(wardmq, *options):
    trace = wardmq.folder / "trace"
    wardmq.start("--dev", wrapper=["strace", "-D", "-f", "--seccomp-bpf", "-yy", "-o", str(trace), *options])
    return trace


def story(lines, port):
    """A letter for each event: `w` a write to the WAL began, `s` its sync ended, `r` a reply to `port` began."""
    letters, syncing = "", set()
    for line in lines:
        thread, call = line.split(maxsplit=1)
        if re.match(r"fdatasync\(\d+<.*\.wal>", call):
            syncing.add(thread)
        if thread in syncing and re.search(r"\) += 0", call):
            syncing.remove(thread)
            letters += "s"
        elif re.match(r"pwrite64\(\d+<.*\.wal>", call):
            letters += "w"
        elif re.match(rf"(sendto|sendmsg|write|writev)\(\d+<TCP:\[127.0.0.1:{port}->", call):
            letters += "r"
    return letters


@pytest.mark.parametrize("delay_us", [30000, 0])
def test_every_confirm_and_every_ok_follows_its_sync(make_wardmq, delay_us):
    wardmq = make_wardmq()
    # A slow sync gives a reply that does not wait for it the time to overtake it.
    # A quick one is made on the connection's own thread.
    calls = "trace=pwrite64,fdatasync,sendto,sendmsg,write,writev"
    trace = start_traced(wardmq, "-e", calls, "-e", f"inject=fdatasync:delay_enter={delay_us}")
    wardmq.add_user("bob")
    wire, in_tx, publisher = connect(wardmq), connect(wardmq), Publisher(wardmq, "q")
    in_tx.call(Tx.Select())
    binding = {"queue": "q", "exchange": "e", "routing_key": "k"}
    link = {"source": "e", "destination": "amq.fanout", "routing_key": "k"}
    edit = {"kind": "queue", "name": "q", "subject": "bob", "actions": ["publish"]}
    amqp, http = wardmq.amqp_port, wardmq.http_port

    def check(name, port, operation):
        eventually(lambda: not story(trace.read_text().splitlines(), port).endswith("w"))
        seen = len(trace.read_text().splitlines())
        operation()
        eventually(lambda: "r" in story(trace.read_text().splitlines()[seen:], port))
        assert re.match(r"s?(ws)+r", story(trace.read_text().splitlines()[seen:], port)), name

    check("queue.declare", amqp, lambda: wire.declare("q", durable=True))
    check("exchange.declare", amqp, lambda: wire.call(Exchange.Declare(exchange="e", durable=True)))
    check("queue.bind", amqp, lambda: wire.call(Queue.Bind(**binding)))
    check("exchange.bind", amqp, lambda: wire.call(Exchange.Bind(**link)))
    check("confirm", amqp, lambda: publisher.send(1).wait())
    in_tx.write(*frames([1], "q"))
    check("commit of a publish", amqp, lambda: in_tx.call(Tx.Commit()))
    in_tx.send(Basic.Ack(in_tx.get("q", no_ack=False).method.delivery_tag))
    in_tx.sync()
    check("commit of an ack", amqp, lambda: in_tx.call(Tx.Commit()))
    check("grant", http, lambda: post(wardmq, "resource/grant", edit))
    check("revoke", http, lambda: post(wardmq, "resource/revoke", edit))
    check("queue.purge", amqp, lambda: wire.call(Queue.Purge(queue="q")))
    check("queue.unbind", amqp, lambda: wire.call(Queue.Unbind(**binding)))
    check("exchange.unbind", amqp, lambda: wire.call(Exchange.Unbind(**link)))
    check("exchange.delete", amqp, lambda: wire.call(Exchange.Delete(exchange="e")))
    check("queue.delete", amqp, lambda: wire.call(Queue.Delete(queue="q")))


def test_a_second_declare_waits_for_the_sync_of_the_first(make_wardmq):
    wardmq = make_wardmq()
    wal = str(wardmq.data_dir / "messages/wal/0000000001.wal")
    trace = start_traced(
        wardmq, "-P", wal, "-e", "trace=pwrite64,fdatasync", "-e", "inject=fdatasync:delay_enter=400000"
    )
    first, second = connect(wardmq), connect(wardmq)

    def letters():
        return story(trace.read_text().splitlines(), None)

    eventually(lambda: letters().endswith("s"))
    first.send(Queue.Declare(queue="named-twice", durable=True))
    eventually(lambda: letters().endswith("w"))
    syncs = letters().count("s")
    second.declare("named-twice", durable=True)
    assert letters().count("s") > syncs


@pytest.mark.parametrize("consumes", [None, "q", "amq.rabbitmq.reply-to"])
def test_a_sync_that_stalls_neither_drops_a_client_nor_silences_a_consumer(make_wardmq, consumes):
    wardmq = make_wardmq()
    wal = str(wardmq.data_dir / "messages/wal/0000000001.wal")
    start_traced(wardmq, "-P", wal, "-e", "trace=fdatasync", "-e", "inject=fdatasync:delay_enter=5s:when=20")
    wire = connect(wardmq, heartbeat=2)
    wire.call(Confirm.Select())
    for queue in "q", "stored":
        wire.declare(queue, durable=True)
    if consumes:
        wire.call(Basic.Consume(queue=consumes, no_ack=True))

    def heartbeats_before_the_confirm():
        count = 0
        while True:
            try:
                kind, _, payload = wire.read_frame(0.2)
            except TimeoutError:
                wire.write(frame(HEARTBEAT, 0))
                continue
            if kind != HEARTBEAT:
                assert int.from_bytes(payload[:4], "big") == Basic.Ack.INDEX
                return count
            count += 1

    for number in range(1000):
        began = time.monotonic()
        wire.write(*frames([number], "stored"))
        heard = heartbeats_before_the_confirm()
        if time.monotonic() - began >= 5:
            break
    else:
        pytest.fail("no sync stalled")
    assert heard or not consumes


@pytest.mark.parametrize("call", ["fdatasync", "pwrite64"])
def test_a_failed_write_or_sync_confirms_nothing_and_stops_the_broker(make_wardmq, call):
    wardmq = make_wardmq()
    wal = str(wardmq.data_dir / "messages/wal/0000000001.wal")
    # Only the eighth of a thread fails, so a retry would succeed.
    trace = start_traced(
        wardmq, "-s", "200", "-P", wal, "-e", "trace=pwrite64,fdatasync", "-e", f"inject={call}:error=EIO:when=8"
    )
    publisher = Publisher(wardmq, "q")
    publisher.wire.declare("q", durable=True)
    while isinstance((answer := publisher.send(1).wire.read_command()).method, Basic.Ack):
        publisher.note(answer)
        assert publisher.confirmed < 1000
    assert answer.method.reply_code in (320, 541), "the client is told why it is closed"
    publisher.wire.sock.close()
    assert wardmq.process.wait(PATIENCE) == 1
    tried = set(re.findall(r"#\d{11}", trace.read_text()))
    assert publisher.confirmed == len(tried) - 1, "the message that met the failure is the one without a confirm"
    assert "Input/output error" in wardmq.log() and "0000000001.wal" in wardmq.log()
    assert not re.search("pwrite64|fdatasync", trace.read_text().split("(INJECTED)")[1])

    wardmq.process = None
    assert drain(wardmq.start("--dev"), "q") in [list(range(publisher.confirmed)), list(range(publisher.sent))]
