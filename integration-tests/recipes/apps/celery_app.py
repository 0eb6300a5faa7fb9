"""Celery tasks. Run as a script, it sends them and prints their results."""

import os
import sys

from celery import Celery, chain

app = Celery("celery_app", broker=os.environ["BROKER_URL"], backend="rpc://")
# Each worker also has a queue of its own, so that a task can be made to change workers.
FIRST, SECOND = "celery-worker1", "celery-worker2"


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="wander", bind=True)
def wander(self, visited):
    visited = [*visited, self.request.hostname]
    if self.request.retries < 2:
        raise self.retry([visited], countdown=0, queue=SECOND if self.request.retries == 0 else FIRST)
    return " ".join(visited)


ORDERS = {
    "add": lambda number: add.s(number, 1),
    "chain": lambda number: chain(add.s(number, 1).set(queue=FIRST), add.s(10).set(queue=SECOND), add.s(100)),
    "retry": lambda _: wander.s([]).set(queue=FIRST),
}

if __name__ == "__main__":
    for line in sys.stdin:
        order, number = line.split()
        result = ORDERS[order](int(number)).delay()
        print(f"{order} {number}: sent")
        print(f"{order} {number}: {result.get()}")
