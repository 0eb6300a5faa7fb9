"""Loads on very many queues."""

import itertools
import statistics
import time
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

from pika.spec import Queue

from harness import Wardmq, usage, web
from loading.client import Client, message
from loading.stage import MIB, TENANT, VICTIM_TARGET_MS, Load, Stage, note, timed

BATCH = 250
# Each byte may be written twice, which keeps a run under the limit on writing.
MOST_PUBLISHED_BYTES = 2500 * MIB
RESTART_TARGET_SECONDS = 3
PAGE_TARGET_MS = 100
SCRAPE_TARGET_SECONDS = 2
IDLE_TARGET_PERCENT = 0.2
ADMIN = "operator"
PAGES = {
    "page": "",
    "by depth": "&sort=messages&sort_reverse=true",
    "by owner": "&sort=owner",
    "name filter": "&name=BS.1",
    "regex filter": "&use_regex=true&name=%5Ejobs.*7%24",
}


def declare(client: Client, numbers: Iterable[int]) -> None:
    client.declare_all(Queue.Declare(queue=f"jobs.{number}", durable=True) for number in numbers)
    # Unlike those, this one is answered only when all are on disk.
    client.call(Queue.Declare(queue="jobs.0", durable=True), Queue.DeclareOk)


def traffic(queues: int, size: int, seconds: float, stage: Stage) -> None:
    client, count = stage.client(), stage.scaled(queues)
    declare(client, range(count))
    keys = [f"jobs.{number % count}" for number in range(max(count, BATCH))]
    groups = [keys[start : start + BATCH] for start in range(0, len(keys), BATCH)]
    batches = [(b"".join(message(key, size) for key in group), len(group)) for group in groups]
    with stage.victim():
        began, written = time.monotonic(), stage.written_bytes()
        deadline = began + seconds * max(stage.scale, 0.25)
        for batch in itertools.cycle(batches):
            client.publish(*batch)
            client.await_confirms(but=8 * BATCH)
            if time.monotonic() > deadline or client.published * size > MOST_PUBLISHED_BYTES:
                break
        took = time.monotonic() - began
        note("confirmed", client.confirmed / took, f"a second for {took:.0f} s")
        note("written", (stage.written_bytes() - written) / (client.published * size), "times the bodies")
        stage.note_peak_memory()
    client.publish(*batches[0])
    stage.wardmq.kill()
    with timed("after `kill -9`, a confirm in", RESTART_TARGET_SECONDS):
        with timed("ports open in"):
            stage.wardmq.start()
        client = stage.client()
        client.publish(message("jobs.0", size))
        client.await_confirms()


def fetch_ms(stage: Stage, user: str, path: str) -> float:
    began = time.monotonic()
    web.send("GET", stage.wardmq.http_url + path, headers=web.basic(user, Wardmq.password(user))).checked()
    return (time.monotonic() - began) * 1000


def busy_rate(stage: Stage) -> float:
    """The median of three runs, once the broker has stored what was declared."""
    stage.await_rest()
    flags = ["--size=16", "--persistent", "--confirm=1000", "--prefetch=1000", "--secs=1"]
    runs = (stage.wardmq.json("perf", "stream", *flags, f"--url={stage.wardmq.url(TENANT)}") for _ in range(3))
    return float(statistics.median(run["per_s"] for run in runs))


def idle_queues(stage: Stage) -> None:
    stage.wardmq.add_user(ADMIN, "admins")
    client, alone = stage.client(), busy_rate(stage)
    note("alone", alone, "a second")
    for declared, count in itertools.pairwise([0, stage.scaled(100_000), stage.scaled(400_000)]):
        with stage.victim(when="while declaring,"):
            declare(client, range(declared, count))
        note(f"beside {count:,}", busy_rate(stage) / alone, "times that", least=0.9)
    # The first request pays for checking the password.
    fetch_ms(stage, ADMIN, "/api/whoami")
    with stage.victim(when="during these,"):
        with timed("`status`"):
            stage.wardmq.cli("status")
        for path in ["/api/overview", "/metrics"]:
            note(f"`{path}`", fetch_ms(stage, ADMIN, path), "ms")
    stage.note_peak_memory()


def pages(stage: Stage) -> None:
    stage.wardmq.add_user(ADMIN, "admins")
    declare(stage.client(), range(stage.scaled(100_000)))
    with stage.victim():
        for name, query in PAGES.items():
            path = f"/api/queues?page=1&page_size=100{query}"
            medians = [statistics.median(fetch_ms(stage, user, path) for _ in range(3)) for user in (ADMIN, TENANT)]
            note(name, max(medians), "ms", most=PAGE_TARGET_MS)


def scrape(stage: Stage, path: str) -> tuple[float, int]:
    """The seconds that a page takes, and its lines. It is read in pieces, as Prometheus reads it."""
    began, lines = time.monotonic(), 0
    with closing(HTTPConnection("127.0.0.1", stage.wardmq.http_port)) as connection:
        connection.request("GET", path, headers=web.basic(ADMIN, Wardmq.password(ADMIN)))
        response = connection.getresponse()
        assert response.status == 200, response.read()
        while piece := response.read(MIB):
            lines += piece.count(b"\n")
    return time.monotonic() - began, lines


def scrapes(stage: Stage) -> None:
    stage.wardmq.add_user(ADMIN, "admins")
    client, count = stage.client(), stage.scaled(100_000)
    declare(client, range(count))
    for start in range(0, count, BATCH):
        numbers = range(start, min(start + BATCH, count))
        client.publish(b"".join(message(f"jobs.{number}", 256) for number in numbers), len(numbers))
        client.await_confirms(but=8 * BATCH)
    client.await_confirms()
    client.close()
    stage.await_rest()
    stage.wardmq.restart()
    stage.await_rest()
    # The first request pays for checking the password.
    fetch_ms(stage, ADMIN, "/api/whoami")
    resident = stage.resident_mib()
    with stage.victim():
        seconds, lines = scrape(stage, "/metrics")
        note("first after a restart", seconds, "s", most=SCRAPE_TARGET_SECONDS)
        note("lines", lines, least=19 * count)
        read = stage.read_bytes()
        for path in ["/metrics", "/metrics/per-object", "/metrics/detailed?family=queue_coarse_metrics"]:
            seconds = statistics.median(scrape(stage, path)[0] for _ in range(3))
            note(f"`{path.partition('?')[0]}`", seconds, "s", most=SCRAPE_TARGET_SECONDS)
        note("these read", (stage.read_bytes() - read) / MIB, "MiB from files", most=1)
    note("memory grew by", stage.resident_mib() - resident, "MiB")
    # The broker first gives back the memory of the scrapes.
    time.sleep(15)
    used = usage.cpu_seconds(stage.wardmq.pid)
    time.sleep(30)
    note("idle", (usage.cpu_seconds(stage.wardmq.pid) - used) / 30 * 100, "% of a core", most=IDLE_TARGET_PERCENT)


TRAFFIC_TARGET = f"the victim waits under {VICTIM_TARGET_MS} ms; a confirm within {RESTART_TARGET_SECONDS} s of a kill"
LOADS = [
    *(
        Load(
            f"traffic-{queues // 1000}k",
            f"{seconds} s of confirmed {size // 1024} KiB messages over {queues:,} queues, and then kill -9",
            TRAFFIC_TARGET,
            partial(traffic, queues, size, seconds),
            seconds=100,
        )
        for queues, size, seconds in [(1000, 1024, 6), (10_000, 1024, 20), (100_000, 4096, 20)]
    ),
    Load(
        "idle-queues",
        "one busy queue beside 0, 100,000 and 400,000 idle ones",
        "at least 0.9 times the rate; declaring and monitoring hold nobody up",
        idle_queues,
        seconds=100,
    ),
    Load(
        "scrapes",
        "the metrics of 100,000 queues that each hold a message on the disk, and then 30 s of keeping their history",
        f"under {SCRAPE_TARGET_SECONDS} s; the victim waits under {VICTIM_TARGET_MS} ms; "
        f"idle under {IDLE_TARGET_PERCENT}% of a core",
        scrapes,
        seconds=180,
    ),
    Load(
        "pages",
        "100 queues among 100,000 over HTTP, for an administrator or their owner, whoever waits longer",
        f"under {PAGE_TARGET_MS} ms",
        pages,
    ),
]
