"""The user file is durable by itself, so its revocations do not wait for the message log."""

import itertools
import re

import pytest
from pika.spec import Queue
from storage_support import connect, fill_up
from test_full_disk import on_small_disk  # noqa: F401
from test_reload import hang_up
from wire import entry, longstr, table

from harness import refused


def stall_the_log(wardmq, filler):
    declarer, padding = connect(wardmq), table(entry(b"pad", b"S" + longstr(b"x" * 100_000)))
    for number in itertools.count():
        fill_up(filler)
        declarer.send(Queue.Declare(queue=f"d{number}", durable=True), arguments=padding)
        try:
            declarer.read_command(2)
        except TimeoutError:
            return


@pytest.mark.parametrize("left_out", ["namespaces.empty", "users.gone"])
def test_each_reload_takes_effect(on_small_disk, left_out):  # noqa: F811
    wardmq, filler = on_small_disk("file")
    wardmq.cli("namespace", "add", "empty")
    for user in ("bob", "carol", "gone"):
        wardmq.add_user(user, "apps")
    channels = {user: wardmq.channel(user) for user in ("bob", "carol")}
    path = filler.with_name("users.toml")
    text = re.sub(rf"\[{left_out}\].*?(?=\n\[|\Z)", "", path.read_text(), flags=re.DOTALL)
    stall_the_log(wardmq, filler)
    try:
        for user, channel in channels.items():
            text = re.sub(rf"(\[users\.{user}\].*?enabled = )true", r"\1false", text, count=1, flags=re.DOTALL)
            # In place, since there is no room for a copy.
            with path.open("r+") as file:
                file.write(text)
                file.truncate()
            assert "cannot reload" not in hang_up(wardmq)
            with refused(320):
                channel.queue_declare("q")
    finally:
        filler.unlink()
