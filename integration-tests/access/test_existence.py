"""A refusal does not tell a stranger what exists."""

import pytest
from pika.exceptions import ChannelClosedByBroker

ATTEMPTS = {
    "declare a queue": lambda ch, name: ch.queue_declare(name),
    "look at a queue": lambda ch, name: ch.queue_declare(name, passive=True),
    "get": lambda ch, name: ch.basic_get(name),
    "purge": lambda ch, name: ch.queue_purge(name),
    "delete a queue": lambda ch, name: ch.queue_delete(name),
    "declare an exchange": lambda ch, name: ch.exchange_declare(name),
    "look at an exchange": lambda ch, name: ch.exchange_declare(name, passive=True),
    "publish": lambda ch, name: ch.basic_publish(name, "k", b""),
    "delete an exchange": lambda ch, name: ch.exchange_delete(name),
    "bind from it": lambda ch, name: ch.queue_bind("mine", name, "k"),
    "bind to it": lambda ch, name: ch.queue_bind(name, "amq.direct", "k"),
    "bind both ends": lambda ch, name: ch.queue_bind(name, name, "k"),
    "bind an exchange": lambda ch, name: ch.exchange_bind(name, "amq.direct", "k"),
    "unbind": lambda ch, name: ch.queue_unbind(name, "amq.direct", "k"),
}


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start("--dev")
    broker.add_user("stranger")
    broker.cli("scope", "add", "stranger", "queues:create", "--on", "mine")
    broker.channel("stranger").queue_declare("mine")
    admin = broker.channel()
    admin.queue_declare("here")
    admin.exchange_declare("here")
    admin.queue_bind("here", "amq.direct", "k")
    return broker


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_the_refusal_is_the_same_whether_it_exists_or_not(broker, attempt):
    def refusal(name):
        with pytest.raises(ChannelClosedByBroker) as caught:
            ATTEMPTS[attempt](broker.channel("stranger"), name)
        return caught.value.reply_code, caught.value.reply_text.replace(f"'{name}'", "NAME").replace(
            f'"{name}"', "NAME"
        )

    assert refusal("here") == refusal("gone")
    assert refusal("here")[0] == 403
