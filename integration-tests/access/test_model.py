"""Random changes and requests: the broker, with its caches warm on long-lived connections, against the model."""

import random
from collections import Counter

import pytest
from access_model import ACTIONS, Actor, Model, Resource, Scope
from access_site import Consumer, code_of, drain

USERS = ["ann", "ben"]
GROUPS = ["group:red", "group:blue"]
NAMES = ["ann.1", "ben.1", "shared"]
PATTERNS = ["*", "ann.*", "{user}.*", "*.1", "re:^(ben|sh)", "not:{user}.*", "shared"]
KEYS = ["ann.k", "ben.k", "other"]
STEPS = 1000


class Run:
    def __init__(self, site, seed):
        self.site, self.random, self.model = site, random.Random(seed), Model()
        self.connections, self.channels, self.consumers, self.seen = {}, {}, {}, Counter()
        site.add_user("observer", "admins")
        self.observer = site.channel("observer")
        for group in GROUPS:
            site.call("POST", "groups", {"name": group.removeprefix("group:")})
        for user in USERS:
            site.add_user(user, may_open=True)
            self.connections[Actor(user)] = site.connect(user)
        narrowing = (
            Scope("queue", "*", on="*.1"),
            Scope("exchange", "bind", key="ann.*"),
            Scope("exchange", "publish", key="*.k"),
        )
        token = site.new_token("ann", only=[str(scope) for scope in narrowing])["token"]
        self.connections[Actor("ann", narrowing)] = site.connect("ann", secret=token)

    def pick(self, choices):
        return self.random.choice(list(choices))

    def toggle(self, members, item):
        """Adds or removes the item, and returns whether it is there now."""
        members.symmetric_difference_update({item})
        return item in members

    def expect(self, what, actor, allowed, call, if_allowed=200):
        if actor not in self.channels or self.channels[actor].is_closed:
            self.channels[actor] = self.connections[actor].channel()
            self.channels[actor].confirm_delivery()
        assert code_of(lambda: call(self.channels[actor])) == (if_allowed if allowed else 403), (
            what,
            actor,
            self.model,
        )
        self.seen[what.split()[0], bool(allowed)] += 1
        return allowed

    # Changes

    def change_scope(self):
        kind = self.pick(ACTIONS)
        action = self.pick(["*", "*", "create", "publish", "bind", *ACTIONS[kind]])
        key = self.pick(["*", "{user}.*", "not:other"]) if action in ("publish", "bind") else "*"
        namespace = self.pick(["/", "/", "*", "elsewhere"])
        held = (
            self.pick(USERS + GROUPS),
            Scope(kind, action, namespace, self.pick(PATTERNS), key, self.random.random() < 0.25),
        )
        if self.random.random() < len(self.model.scopes) / 24:
            held = self.pick(sorted(self.model.scopes))
        verb = "add" if self.toggle(self.model.scopes, held) else "remove"
        self.site.call("POST", f"scopes/{verb}", {"subject": held[0], "scopes": [str(held[1])]})

    def change_membership(self):
        group, user = self.pick(GROUPS), self.pick(USERS)
        method = "PUT" if self.toggle(self.model.members, (group, user)) else "DELETE"
        self.site.call(method, f"groups/{group.removeprefix('group:')}/members/{user}")

    def change_resource(self):
        if not self.model.resources:
            return
        kind, name = self.pick(self.model.resources)
        resource, body = (
            self.model.resources[kind, name],
            {"kind": kind, "name": name, "subject": self.pick(USERS + GROUPS)},
        )
        if self.random.random() < 0.3:
            resource.owner = body["subject"]
            self.site.call("POST", "resource/transfer", body)
        else:
            action = self.pick(ACTIONS[kind])
            verb = "grant" if self.toggle(resource.grants, (body["subject"], action)) else "revoke"
            self.site.call("POST", f"resource/{verb}", {**body, "actions": [action]})

    def change_reservation(self):
        pattern = self.pick(["*.1", "ann.*", "shared"])
        if self.model.reservations.pop(pattern, None):
            self.site.call("POST", "reservations/remove", {"pattern": pattern})
        else:
            self.model.reservations[pattern] = self.pick(USERS + GROUPS)
            self.site.call("POST", "reservations/add", {"pattern": pattern, "owner": self.model.reservations[pattern]})

    def change_modes(self):
        self.model.read_mode, self.model.write_mode = (self.pick(["enforce"] * 10 + ["audit", "off"]) for _ in range(2))
        self.site.call(
            "PATCH", "namespaces/%2F", {"read_mode": self.model.read_mode, "write_mode": self.model.write_mode}
        )

    def check_consumers(self):
        for (actor, queue), consumer in list(self.consumers.items()):
            allowed = self.model.may(actor, "consume", "queue", queue)
            self.seen["stay", allowed] += 1
            if allowed:
                assert code_of(consumer.channel.basic_qos) == 200, (actor, queue, self.model)
            else:
                assert self.consumers.pop((actor, queue)).wait_for_close() == 403

    def stop_consumers(self, queue):
        for key in [key for key in self.consumers if key[1] == queue]:
            self.consumers.pop(key).channel.close()

    # Requests

    def declare(self, actor):
        kind, name = self.pick(ACTIONS), self.pick(NAMES)

        def call(channel):
            return channel.queue_declare(name) if kind == "queue" else channel.exchange_declare(name, "fanout")

        if (kind, name) in self.model.resources:
            self.expect(f"redeclare {kind} {name}", actor, self.model.may_touch(actor, kind, name), call)
        elif owner := self.expect(f"create {kind} {name}", actor, self.model.owner_if_created(actor, kind, name), call):
            self.model.resources[kind, name] = Resource(owner)

    def delete(self, actor):
        kind, name = self.pick(ACTIONS), self.pick(NAMES)
        exists = (kind, name) in self.model.resources
        allowed = self.model.may(actor, "delete", kind, name) if exists else self.model.may_touch(actor, kind, name)
        if allowed and kind == "queue":
            self.stop_consumers(name)
        if (
            self.expect(f"delete {kind} {name}", actor, allowed, lambda c: getattr(c, f"{kind}_delete")(name))
            and exists
        ):
            self.model.delete(kind, name)

    def existing(self, kind):
        return [name for found, name in self.model.resources if found == kind]

    def use_queue(self, actor):
        queue = self.pick(NAMES)
        action, call = self.pick(
            [("consume", lambda c: c.basic_get(queue, True)), ("purge", lambda c: c.queue_purge(queue))]
        )
        if queue not in self.existing("queue"):
            self.expect(f"probe {queue}", actor, self.model.may_touch(actor, "queue", queue), call, if_allowed=404)
            return
        allowed = self.expect(f"{action} {queue}", actor, self.model.may(actor, action, "queue", queue), call)
        if allowed and action == "consume" and (actor, queue) not in self.consumers:
            # Once its window is full it takes no more, so every routed message can be found.
            channel = self.connections[actor].channel()
            channel.basic_qos(prefetch_count=1)
            self.consumers[actor, queue] = Consumer(channel, queue, auto_ack=False)
            self.observer.basic_publish("", queue, b"filler")
            self.consumers[actor, queue].wait_for(1)

    def bind(self, actor):
        if not (self.existing("queue") and self.existing("exchange")):
            return
        ends = exchange, queue = self.pick(self.existing("exchange")), self.pick(self.existing("queue"))
        author, could_make = self.model.bindings.get(ends), self.model.may_bind(actor, *ends)
        allowed = self.model.may_touch(actor, "queue", queue) if author else could_make
        self.expect(f"bind {ends}", actor, allowed, lambda channel: channel.queue_bind(queue, exchange, "key"))
        if could_make:
            self.model.add_authors(actor, *ends)

    def publish(self, actor):
        exchange = self.pick(["", *self.existing("exchange")])
        key = self.pick(KEYS if exchange else NAMES)
        if exchange:
            allowed = self.model.may(actor, "publish", "exchange", exchange, key)
            reached, at_most = (self.model.destinations(exchange, key, which) for which in (all, any))
        else:
            reached = at_most = {key} & set(self.existing("queue"))
            allowed = not reached or self.model.may(actor, "publish", "queue", key)
        self.expect(
            f"publish {exchange!r} {key}", actor, allowed, lambda channel: channel.basic_publish(exchange, key, b"m")
        )
        arrived = {queue for queue in self.existing("queue") if b"m" in drain(self.observer, queue)}
        assert reached <= arrived <= at_most if allowed else not arrived, (actor, exchange, key, self.model)
        self.seen.update(
            ("route", queue in arrived) for source, queue in self.model.bindings if allowed and source == exchange
        )


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_the_broker_agrees_with_the_model(site, seed):
    site.run("namespace add elsewhere")
    run = Run(site, seed)
    changes = (
        [run.change_scope] * 5
        + [run.change_resource] * 3
        + [run.change_membership, run.change_reservation, run.change_modes]
    )
    requests = [run.publish] * 8 + [run.declare, run.bind, run.use_queue] * 3 + [run.delete]
    for _ in range(STEPS):
        if run.random.random() < 0.2:
            run.pick(changes)()
            run.check_consumers()
        else:
            run.pick(requests)(run.pick(run.connections))
    for what in ("create", "redeclare", "delete", "probe", "consume", "purge", "bind", "publish", "route", "stay"):
        assert run.seen[what, True] and run.seen[what, False], f"this seed does not try {what} both ways: {run.seen}"
