"""Guessing. Times are only ever bounded from below, so a slow machine passes."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from logging_in import Client, Refused, assert_no_secret_kept, module, start, whoami
from web_servers import WebServer

from harness import eventually


def seconds_to(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started


def guess(broker, source, name, number=0):
    with pytest.raises(Refused):
        Client(broker, source).plain(name, f"s3cret-{number}")


def test_an_address_and_a_name_are_slowed_and_never_locked(make_wardmq):
    broker = start(make_wardmq, settings='[throttle]\nfree_failures = 0\nmax_delay = "400ms"\nrefusal_time = "1ms"\n')
    alice, bob = broker.add_user("alice"), broker.add_user("bob")
    for _ in range(3):
        guess(broker, "127.0.0.1", "alice")
    assert seconds_to(lambda: Client(broker, "127.0.0.2").plain("alice", alice)) >= 0.4
    assert seconds_to(lambda: whoami(broker, "bob", bob)) >= 0.4


def test_a_flood_is_paced_while_the_real_client_gets_in_and_messages_flow(make_wardmq):
    """The guesses share the client's address and name. The backend is quick, so only the throttle paces them."""
    with WebServer(lambda request: (200, "allow dev" if b"right" in request.body else "deny")) as service:
        chain = module("http", realm="corp", url=service.url, groups={"dev": "apps"})
        broker = start(make_wardmq, chain, settings='[throttle]\nmax_delay = "100ms"\nrefusal_time = "1ms"\n')
        over, numbers = threading.Event(), itertools.count()

        def flood():
            while not over.is_set() and (number := next(numbers)) < 2000:
                guess(broker, "127.0.0.1", "service", number)

        with ThreadPoolExecutor(30) as pool:
            started = time.monotonic()
            guessers = [pool.submit(flood) for _ in range(30)]
            try:
                eventually(lambda: len(service.requests) >= 30)
                channel = broker.channel("service", "right-s3cret")
                channel.queue_declare("work")
                for _ in range(20):
                    broker.channel("service", "right-s3cret").basic_publish("", "work", b"m")
                    assert channel.basic_get("work", auto_ack=True)[2] == b"m"
            finally:
                over.set()
        for guesser in guessers:
            guesser.result()
        checked = sum(b"right" not in request.body for request in service.requests)
        assert 30 <= checked <= 30 + 20 * (time.monotonic() - started)
    assert_no_secret_kept(broker)
