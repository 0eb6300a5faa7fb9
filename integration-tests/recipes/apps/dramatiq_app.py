"""Dramatiq actors. Run as a script, it sends them messages."""

import os
import sys

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

dramatiq.set_broker(RabbitmqBroker(url=os.environ["BROKER_URL"], confirm_delivery=True))
tried = set()


@dramatiq.actor(queue_name="mail.outgoing")
def mail(number):
    print(f"mailed {number}")


@dramatiq.actor(queue_name="mail.outgoing", min_backoff=10, max_backoff=20)
def mail_at_second_try(number):
    if number not in tried:
        tried.add(number)
        raise ConnectionError("the mail server is busy")
    mail(number)


@dramatiq.actor(queue_name="mail.outgoing", max_retries=0)
def fail(number):
    raise ValueError(f"{number} has no address")


ORDERS = {
    "send": mail.send,
    "delay": lambda number: mail.send_with_options(args=(number,), delay=10),
    "retry": mail_at_second_try.send,
    "fail": fail.send,
}

if __name__ == "__main__":
    for line in sys.stdin:
        order, number = line.split()
        ORDERS[order](number)
        print(f"{order} {number}: done")
