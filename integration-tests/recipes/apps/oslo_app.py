"""The four roles of oslo.messaging. The first argument picks one."""

import logging
import os
import sys

import oslo_messaging
from oslo_config import cfg

URL = os.environ["BROKER_URL"].replace("amqp:", "rabbit:", 1)


class Compute:
    def __init__(self, name):
        self.name = name

    def double(self, context, number):
        return number * 2

    def who(self, context):
        return self.name

    def note(self, context, text):
        print(f"got {text}")


class Billing:
    def info(self, context, publisher, event, payload, metadata):
        print(f"got {event} {payload['number']}")


def obey(orders):
    for line in sys.stdin:
        order, number = line.split()
        print(f"{order} {number}: {orders[order](int(number)) or 'done'}")


def server(name):
    transport = oslo_messaging.get_rpc_transport(cfg.CONF, URL)
    target = oslo_messaging.Target(topic="compute", server=name)
    oslo_messaging.get_rpc_server(transport, target, [Compute(name)]).start()
    sys.stdin.read()


def client():
    transport = oslo_messaging.get_rpc_transport(cfg.CONF, URL)
    compute = oslo_messaging.get_rpc_client(transport, oslo_messaging.Target(topic="compute"))
    obey(
        {
            "call": lambda number: compute.call({}, "double", number=number),
            "call-compute1": lambda _: compute.prepare(server="compute1").call({}, "who"),
            "call-compute2": lambda _: compute.prepare(server="compute2").call({}, "who"),
            "cast": lambda number: compute.cast({}, "note", text=f"cast {number}"),
            "fanout": lambda number: compute.prepare(fanout=True).cast({}, "note", text=f"fanout {number}"),
        }
    )


def notifier():
    transport = oslo_messaging.get_notification_transport(cfg.CONF, URL)
    events = oslo_messaging.Notifier(transport, "compute1", driver="messagingv2", topics=["notifications"])
    obey({"notify": lambda number: events.info({}, "started", {"number": number})})


def listener():
    transport = oslo_messaging.get_notification_transport(cfg.CONF, URL)
    targets = [oslo_messaging.Target(topic="notifications")]
    oslo_messaging.get_notification_listener(transport, targets, [Billing()]).start()
    sys.stdin.read()


logging.basicConfig()
oslo_messaging.set_transport_defaults(control_exchange="compute")
cfg.CONF([], default_config_files=[], default_config_dirs=[])
{"server": server, "client": client, "notifier": notifier, "listener": listener}[sys.argv[1]](*sys.argv[2:])
