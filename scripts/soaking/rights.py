"""Tenants whose rights come and go through the command line, while they consume `guarded` and publish to `inbox`."""

import itertools
import json
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker, ChannelWrongStateError

from soaking.ledger import Fate, Ledger, Stream
from soaking.run import Run
from soaking.traffic import PERSISTENT, RATE, beats, confirmed, deliveries

GROUP = "tenants"
JOIN, LEAVE = f"group join {GROUP} USER", f"group leave {GROUP} USER"
NEW_TOKEN = "token create USER"


@dataclass(frozen=True)
class Way:
    """Commands that give both rights, and that take both away. After `prepare` the tenant has neither."""

    give: list[str]
    take: list[str]
    prepare: tuple[str, ...] = ()


def for_both(command: str) -> list[str]:
    return [command.format("consume", "guarded"), command.format("publish", "inbox")]


DENY, DISABLE, REVOKE_TOKEN = (
    for_both("scope add USER queues:{} --on {} --deny"),
    "user disable USER",
    "token revoke ID",
)
WAYS = [
    Way(for_both("grant USER {} queue {}"), for_both("revoke USER {} queue {}")),
    Way(for_both("scope add USER queues:{} --on {}"), for_both("scope remove USER queues:{} --on {}")),
    Way([JOIN], [LEAVE]),
    Way(for_both("scope remove USER queues:{} --on {} --deny"), DENY, (*DENY, JOIN)),
    Way(["user enable USER"], [DISABLE], (DISABLE, JOIN)),
    Way([NEW_TOKEN], [REVOKE_TOKEN], (REVOKE_TOKEN, JOIN)),
]


class CommandFailed(OSError):
    pass


class Tenancy:
    """An epoch is even from before a right is given, and odd from when taking it away has been acknowledged."""

    def __init__(self, run: Run, root_token: str) -> None:
        self.run, self.root_token = run, root_token
        self.epoch = 0
        self.user, self.token, self.token_id = "", "", ""
        self.numbers = itertools.count()
        self.ways = itertools.cycle(WAYS)
        self.command(f"group add {GROUP}", *for_both(f"scope add group:{GROUP} queues:{{}} --on {{}}"))

    def command(self, *commands: str) -> str:
        """Over HTTP, since a local command would open the stores itself while the broker is down."""
        output = ""
        for command in commands:
            words = [{"USER": self.user, "ID": self.token_id}.get(word, word) for word in command.split()]
            done = self.run.broker.cli(*words, "--json", token=self.root_token, check=False)
            if done.returncode != 0:
                raise CommandFailed(f"{words}: {done.stderr}")
            output = done.stdout
            if command == NEW_TOKEN:
                made = json.loads(output)
                self.token, self.token_id = made["token"], made["id"]
            self.run.count("commands")
        return output

    def change(self, chance: random.Random) -> None:
        """The life of one tenant. A kill may cut it short anywhere, and then the next begins by clearing up."""
        if any(user["name"] == self.user for user in json.loads(self.command("user list"))):
            self.command("user delete USER --yes")
        self.user, self.token, way = f"tenant{next(self.numbers)}", "", next(self.ways)
        # The scope lets the tenant stay connected without either right.
        self.command("user add USER --no-password", "scope add USER queues:get --on none", NEW_TOKEN, *way.prepare)
        for _ in range(2):
            self.epoch += 2 - self.epoch % 2
            self.command(*way.give)
            self.run.winding_down.wait(chance.uniform(0.3, 1.5))
            self.command(*way.take)
            self.epoch += 1
            self.run.count("revocations")
            self.run.winding_down.wait(chance.uniform(0.3, 1))

    def was_without_rights_since(self, epoch: int) -> bool:
        return epoch % 2 == 1 and self.epoch == epoch

    @contextmanager
    def refusals_expected(self) -> Iterator[None]:
        try:
            yield
        except (AMQPConnectionError, ChannelClosedByBroker, ChannelWrongStateError):
            self.run.count("tenants turned away")
        time.sleep(0.1)

    def consume(self, ledger: Ledger, _chance: random.Random) -> None:
        with self.refusals_expected(), self.run.channel(self.user or "nobody", self.token) as channel:
            for epoch in deliveries(channel, ledger, lambda: not self.run.winding_down.is_set()):
                self.run.count("delivered to tenants")
                if self.was_without_rights_since(epoch):
                    self.run.breach("delivered without the right", f"to {self.user} in epoch {epoch}")

    def publish(self, stream: Stream, chance: random.Random) -> None:
        with self.refusals_expected(), self.run.channel(self.user or "nobody", self.token) as channel:
            channel.confirm_delivery()
            for _ in beats(self.run, chance, RATE):
                epoch = self.epoch
                number, body = stream.next(chance)
                try:
                    channel.basic_publish("", "inbox", body, PERSISTENT)
                except ChannelClosedByBroker:
                    stream.fates[number] = Fate.VOID
                    raise
                confirmed(self.run, stream, number, len(body))
                self.run.count("accepted from tenants")
                if self.was_without_rights_since(epoch):
                    self.run.breach("accepted without the right", f"from {self.user} in epoch {epoch}")
