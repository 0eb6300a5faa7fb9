"""A disk that takes nothing more keeps the broker neither ready nor running."""

from concurrent.futures import ThreadPoolExecutor

from pika.spec import Basic, Queue
from storage_support import connect

from harness import eventually
from harness.web import get


def test_sigterm_ends_a_broker_whose_changes_can_never_be_synced(make_wardmq):
    wardmq = make_wardmq()
    wal = str(wardmq.data_dir / "messages/wal/0000000001.wal")
    refuse = ["-P", wal, "-e", "trace=pwrite64", "-e", "inject=pwrite64:error=ENOSPC:when=10+"]
    wardmq.start("--dev", wrapper=["strace", "-D", "-f", "-o", str(wardmq.folder / "trace"), *refuse])
    wardmq.add_user("bob")
    assert get(f"{wardmq.http_url}/health/ready")[0] == 200

    def is_stuck():
        # strace counts for each thread, and a consumer's connection leaves all writing to one.
        wire = connect(wardmq)
        wire.call(Basic.Consume(queue=wire.declare(exclusive=True).queue))
        wire.send(Queue.Declare(queue=f"q{next(numbers)}", durable=True))
        return "the disk is full" in wardmq.log()

    numbers = iter(range(10_000))
    eventually(is_stuck)
    assert get(f"{wardmq.http_url}/health/ready")[0] == 503
    with ThreadPoolExecutor() as pool:
        grant = pool.submit(wardmq.cli, "grant", "bob", "consume", "queue", "q0", check=False)
        try:
            eventually(lambda: wardmq.cli("can", "bob", "consume", "queue", "q0", check=False).returncode, 0)
            assert wardmq.stop() == 1
        finally:
            wardmq.close()
        assert grant.result().returncode == 1
