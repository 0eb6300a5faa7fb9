"""The access rules, written to be obviously right: no index, no cache, and nothing shared with the broker."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase


@dataclass(frozen=True, order=True)
class Scope:
    kind: str
    action: str
    namespace: str = "/"
    on: str = "*"
    key: str = "*"
    deny: bool = False

    def __str__(self) -> str:
        key = "" if self.key == "*" else f" key {self.key}"
        return f"{'deny ' * self.deny}{self.kind}:{self.action} in {self.namespace} on {self.on}{key}"

    def is_about(self, user: str, action: str, kind: str, name: str) -> bool:
        return (
            self.kind == kind
            and self.action in (action, "*")
            and self.namespace in ("/", "*")
            and matches(self.on, name, user)
        )


def matches(pattern: str, text: str, user: str) -> bool:
    pattern = pattern.replace("{user}", user)
    if pattern.startswith("not:"):
        return not matches(pattern[4:], text, user)
    return bool(re.search(pattern[3:], text)) if pattern.startswith("re:") else fnmatchcase(text, pattern)


@dataclass(frozen=True)
class Actor:
    user: str
    narrowing: tuple[Scope, ...] | None = None
    # For a team as an author: the member who made it one.
    maker: str | None = None


@dataclass
class Resource:
    owner: str
    grants: set[tuple[str, str]] = field(default_factory=set)


@dataclass
class Model:
    """The namespace `/`. Exchanges are fanouts."""

    members: set[tuple[str, str]] = field(default_factory=set)
    scopes: set[tuple[str, Scope]] = field(default_factory=set)
    reservations: dict[str, str] = field(default_factory=dict)
    resources: dict[tuple[str, str], Resource] = field(default_factory=dict)
    # For each author, the credentials of which the broker keeps the widest.
    bindings: dict[tuple[str, str], dict[str, set[Actor]]] = field(default_factory=dict)
    read_mode: str = "enforce"
    write_mode: str = "enforce"

    def may(self, actor: Actor, action: str, kind: str, name: str, key: str | None = None) -> bool:
        """With no key: whether it is allowed for at least some keys."""
        if (kind, action) == ("queue", "publish"):
            key = name

        def verdict(scopes: list[Scope]) -> bool | None:
            scopes = [scope for scope in scopes if scope.is_about(actor.user, action, kind, name)]
            if key is None:
                scopes = [scope for scope in scopes if scope.key == "*" or not scope.deny]
            else:
                scopes = [scope for scope in scopes if matches(scope.key, key, actor.user)]
            return not any(scope.deny for scope in scopes) if scopes else None

        if actor.narrowing is not None and not verdict(list(actor.narrowing)):
            return False
        if self.mode_of(action, kind) != "enforce":
            return True
        has_left = actor.maker and (actor.user, actor.maker) not in self.members
        if has_left and kind == "exchange" and self.resources[kind, name].owner == actor.maker:
            return False
        subjects = self.subjects(actor.user)
        by_scope = verdict([scope for holder, scope in self.scopes if holder in subjects])
        if by_scope is not None:
            return by_scope
        resource = self.resources.get((kind, name))
        if resource is None or action == "create":
            return False
        return resource.owner in subjects or any((subject, action) in resource.grants for subject in subjects)

    def subjects(self, user: str) -> set[str]:
        return {user} | {group for group, member in self.members if member == user}

    def mode_of(self, action: str, kind: str) -> str:
        if action in ("get", "grant"):
            return "enforce"
        return self.read_mode if (kind, action) in (("queue", "consume"), ("exchange", "bind")) else self.write_mode

    def may_touch(self, actor: Actor, kind: str, name: str) -> bool:
        """Any action on it; for a missing one, `create` counts too. Under a lax mode, only a narrowing can refuse."""
        actions = ACTIONS[kind] + ([] if (kind, name) in self.resources else ["create"])
        if (self.read_mode, self.write_mode) != ("enforce", "enforce"):
            return any(
                Model(scopes={(actor.user, Scope(kind, "*"))}).may(actor, action, kind, name) for action in actions
            )
        return any(self.may(actor, action, kind, name) for action in actions)

    def owner_if_created(self, actor: Actor, kind: str, name: str) -> str | None:
        """None if the actor may not create it."""
        if not self.may(actor, "create", kind, name):
            return None
        patterns = [pattern for pattern in self.reservations if matches(pattern, name, actor.user)]
        if not patterns:
            return actor.user
        owner = self.reservations[max(patterns, key=len)]
        mode = "enforce" if self.write_mode == "enforce" else "off"
        as_created = Model(self.members, self.scopes, {}, {(kind, name): Resource(owner)}, {}, mode, mode)
        return owner if as_created.may_touch(actor, kind, name) else None

    def may_bind(self, actor: Actor, exchange: str, queue: str, key: str | None = None) -> bool:
        if actor.maker and self.resources["queue", queue].owner != actor.user:
            return False
        return self.may(actor, "bind", "exchange", exchange, key) and self.may(actor, "bind", "queue", queue, key)

    def team_of(self, maker: Actor, group: str) -> Actor:
        """The group, within the maker's narrowing and denies."""
        holders = self.subjects(maker.user) - {group}
        denies = [scope for holder, scope in self.scopes if scope.deny and holder in holders]
        allowed = maker.narrowing or tuple(Scope(kind, "*") for kind in ACTIONS)
        bounds = [
            replace(scope, on=scope.on.replace("{user}", maker.user), key=scope.key.replace("{user}", maker.user))
            for scope in (*allowed, *sorted(denies))
        ]
        return Actor(group, tuple(bounds), maker.user)

    def add_authors(self, maker: Actor, exchange: str, queue: str) -> None:
        owner, authors = self.resources["queue", queue].owner, self.bindings.setdefault((exchange, queue), {})
        teams = [self.team_of(maker, owner)] if (owner, maker.user) in self.members else []
        for author in (each for each in (maker, *teams) if self.may_bind(each, exchange, queue)):
            live = {known for known in authors.get(author.user, ()) if self.may_bind(known, exchange, queue)}
            authors[author.user] = live | {author}

    def destinations(self, exchange: str, key: str, which: Callable[[Iterable[bool]], bool]) -> set[str]:
        """With `all`, the queues that it must reach. With `any`, those that it may."""
        return {
            queue
            for (source, queue), authors in self.bindings.items()
            if source == exchange
            and any(which(self.may_bind(each, source, queue, key) for each in kept) for kept in authors.values())
        }

    def delete(self, kind: str, name: str) -> None:
        del self.resources[kind, name]
        end = 0 if kind == "exchange" else 1
        self.bindings = {ends: author for ends, author in self.bindings.items() if ends[end] != name}


ACTIONS = {
    "queue": ["get", "publish", "consume", "purge", "bind", "delete", "grant"],
    "exchange": ["get", "publish", "bind", "delete", "grant"],
}
