"""Floods of wrong passwords, and of connections that never log in. Each comes from addresses on loopback."""

import itertools
import os
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from logging_in import Client, Refused

from harness import PATIENCE, against_the_clock, eventually
from harness.web import basic

ADDRESSES = [f"127.1.0.{host}" for host in range(1, 201)]


def dial(port, source):
    return socket.create_connection(("127.0.0.1", port), PATIENCE, (source, 0))


def hashing_threads(broker):
    count = 0
    for task in Path(f"/proc/{broker.pid}/task").iterdir():
        with suppress(OSError):
            count += (task / "comm").read_text() == "password-hash\n"
    return count


def await_failures_from(broker, addresses):
    failure = re.compile(r"peer=([\d.]+):.*(?:wrong password|no such user)")
    eventually(lambda: len(set(failure.findall(broker.log()))) >= addresses)


@contextmanager
def guessing(broker, names):
    """Keeps one guess in flight from each address over AMQP, and one over HTTP."""
    over, numbers = threading.Event(), itertools.count()

    def over_amqp(source, name, password):
        with suppress(Refused):
            Client(broker, source).plain(name, password)

    def over_http(source, name, password):
        with dial(broker.http_port, source) as sock:
            login = basic(name, password)["Authorization"]
            sock.sendall(f"GET /api/whoami HTTP/1.1\r\nHost: localhost\r\nAuthorization: {login}\r\n\r\n".encode())
            sock.recv(1)

    def flood(guess, source):
        while not over.is_set() and (number := next(numbers)) < 20_000:
            with suppress(OSError):
                guess(source, names[number % len(names)] if number % 3 == 0 else f"nobody{number}", f"wrong{number}")

    threads = [
        threading.Thread(target=flood, args=(guess, source), daemon=True)
        for source in ADDRESSES
        for guess in (over_amqp, over_http)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        over.set()
        for thread in threads:
            thread.join()


def test_wrong_passwords_take_half_the_cores_and_first_logins_go_before_them(make_wardmq):
    broker = make_wardmq().start()
    names = [f"user{number}" for number in range(4)]
    passwords = [broker.add_user(name, "apps") for name in names]
    with guessing(broker, names[:2]):
        # An address that has yet to fail stands as well as a newcomer, and a slow machine takes long to try them all.
        for count in range(50, len(ADDRESSES) + 1, 50):
            await_failures_from(broker, count)
        threads = []
        for host, (name, password) in enumerate(zip(names, passwords, strict=True), 1):
            Client(broker, f"127.2.0.{host}").plain(name, password).assert_is(name)
            threads.append(hashing_threads(broker))
    assert 1 <= max(threads) <= max(1, len(os.sched_getaffinity(0)) // 2)


@against_the_clock
def test_a_machine_that_stalls_in_every_place_and_in_the_backlog_keeps_nobody_out(make_wardmq, slack):
    """Taking turns, the hundred before the client would need over a minute."""
    broker = make_wardmq(f'[amqp]\nlogin_timeout = "{12 * slack}s"\nmax_logging_in = 4').start("--dev")
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(dial(broker.amqp_port, "127.1.0.1"))
        Client(broker, "127.2.0.1").plain("guest", "guest").assert_is("guest")
    assert "the clients that are logging in have stalled" in broker.log()


def test_bursts_from_one_machine_after_another_queue_and_all_log_in(make_wardmq):
    broker = make_wardmq('[amqp]\nlogin_timeout = "10m"\nmax_logging_in = 4').start("--dev")
    clients = [Client(broker, source) for source in ADDRESSES[:3] for _ in range(40)]
    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(lambda client: client.plain("guest", "guest").assert_is("guest"), clients))
