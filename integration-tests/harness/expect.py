"""Waiting for what must happen, and expecting refusals."""

import functools
import inspect
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pytest
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

PATIENCE = 30  # seconds allowed for something that must happen, on a busy machine


def eventually(probe: Callable[[], object], expected: object = True) -> None:
    deadline = time.monotonic() + PATIENCE
    while (seen := probe()) != expected and time.monotonic() < deadline:
        time.sleep(0.02)
    assert seen == expected


def against_the_clock(test: Callable[..., None]) -> Callable[..., None]:
    """For a test that must act before one of the broker's timers ends. It multiplies its times by `slack`.

    A busy machine can miss such a window, so a failure counts only if it happens again with four times as long.
    """

    @functools.wraps(test)
    def run(**fixtures: Any) -> None:
        try:
            return test(**fixtures, slack=1)
        except (Exception, pytest.fail.Exception):
            traceback.print_exc()
        test(**fixtures, slack=4)

    fixtures = [each for each in inspect.signature(test).parameters.values() if each.name != "slack"]
    vars(run)["__signature__"] = inspect.Signature(fixtures)
    return run


@contextmanager
def refused(code: int, *words: str) -> Iterator[None]:
    """The broker must close the channel or the connection with `code`, in a text that holds all of `words`."""
    with pytest.raises((ChannelClosedByBroker, ConnectionClosedByBroker)) as caught:
        yield
    assert caught.value.reply_code == code, caught.value
    for word in words:
        assert word in caught.value.reply_text
