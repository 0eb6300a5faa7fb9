"""Brokers that ask a directory."""

import json

from logging_in import Client, listeners, module, start, table
from slapd import SEARCHER_PASSWORD

from harness import PATIENCE, free_port


def start_chains(make_wardmq, chains, files=None):
    """`chains` has the options of each chain's ldap module. Each chain gets a listener, for `through`.

    Stored users log in through the default chain too, after the directory has been asked.
    """
    tables, ports = [listeners("PLAIN")], {name: free_port() for name in chains}
    for name, options in chains.items():
        tables.append(module("ldap", chain=name, **{"timeout": f"{PATIENCE}s"} | options))
        tables.append(table("listener", protocol="amqp", bind=f"127.0.0.1:{ports[name]}", chain=name))
    tables += [module("token"), module("password")]
    broker = start(make_wardmq, *tables, files=files or {"searcher": SEARCHER_PASSWORD})
    broker.ports = ports
    return broker


def through(broker, chain):
    return Client(broker, port=broker.ports[chain])


def explain(broker, name, password, *options):
    """What `wardmq login test` prints."""
    return broker.cli("login", "test", name, "--password-stdin", *options, stdin=password, check=False).stdout


def groups_of(broker, name, password, chain="default"):
    trial = json.loads(explain(broker, name, password, "--json", "--chain", chain))
    assert trial["identity"], trial
    return trial["identity"]["asserted_groups"]
