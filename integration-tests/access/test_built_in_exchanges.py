"""The amq.* exchanges are closed until an administrator opens them."""

import re
import shlex
import subprocess

import pytest
from pika.exceptions import ChannelClosedByBroker

from harness import ROOT, refused

USES = {
    "bind": lambda channel: channel.queue_bind("tap", "amq.topic", "#"),
    "publish": lambda channel: channel.basic_publish("amq.fanout", "", b"news"),
    "declare": lambda channel: channel.exchange_declare("amq.direct", passive=True),
}


@pytest.mark.parametrize("backend", ["sled", "file"])
def test_the_refusal_names_the_command_that_allows_it(make_wardmq, backend):
    broker = make_wardmq(f"[user_store]\nbackend = '{backend}'\n").start()
    broker.add_user("eve", "apps")
    broker.channel("eve").queue_declare("tap", durable=True)
    for use in USES.values():
        with pytest.raises(ChannelClosedByBroker) as caught:
            use(broker.channel("eve"))
        assert caught.value.reply_code == 403
        broker.cli(*shlex.split(caught.value.reply_text.partition("allow it with: wardmq ")[2]))
    broker.restart()
    for use in USES.values():
        use(broker.channel("eve"))


def drop_the_scopes_of_apps(broker):
    file = broker.data_dir / "users.toml"
    text, count = re.subn(r"\[groups\.apps\].*?\n\n", "", file.read_text(), flags=re.DOTALL)
    assert count == 1
    file.write_text(text)


def test_a_user_file_that_leaves_apps_out_opens_nothing(make_wardmq):
    broker = make_wardmq("[user_store]\nbackend = 'file'\n")
    broker.add_user("eve", "apps")
    drop_the_scopes_of_apps(broker)
    with refused(403):
        USES["publish"](broker.start().channel("eve"))


@pytest.mark.parametrize("part", ["sled", "file", "file without apps"])
def test_an_older_folder_keeps_its_scopes(make_wardmq, tmp_path, part):
    archive = ROOT / "integration-tests/storage/formats/1.tar.gz"
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", tmp_path], check=True)
    broker = make_wardmq()
    (tmp_path / part.split()[0]).rename(broker.data_dir)
    if part == "file without apps":
        drop_the_scopes_of_apps(broker)
    broker.start().add_user("eve", "apps")
    channel = broker.channel("eve")
    channel.queue_declare("tap")
    for use in USES.values():
        use(channel)
