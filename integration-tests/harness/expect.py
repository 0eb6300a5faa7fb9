"""Waiting for what must happen, and expecting refusals."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

PATIENCE = 30  # seconds allowed for something that must happen, on a busy machine


def eventually(probe: Callable[[], object], expected: object = True) -> None:
    deadline = time.monotonic() + PATIENCE
    while (seen := probe()) != expected and time.monotonic() < deadline:
        time.sleep(0.02)
    assert seen == expected


@contextmanager
def refused(code: int, *words: str) -> Iterator[None]:
    """The broker must close the channel or the connection with `code`, in a text that holds all of `words`."""
    with pytest.raises((ChannelClosedByBroker, ConnectionClosedByBroker)) as caught:
        yield
    assert caught.value.reply_code == code, caught.value
    for word in words:
        assert word in caught.value.reply_text
