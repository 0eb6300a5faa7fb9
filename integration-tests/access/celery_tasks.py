"""The Celery application of test_recipes.py. Run as a script, it sends tasks and prints the result."""

import os
import sys

from celery import Celery, chain

app = Celery("celery_tasks", broker=os.environ["BROKER_URL"], backend="rpc://")
# Each worker also has a queue of its own, so that a test can say who gets a task.
FIRST, SECOND = "celery-first", "celery-second"


@app.task(name="add")
def add(a: int, b: int) -> int:
    return a + b


@app.task(name="stubborn", bind=True)
def stubborn(self) -> str:
    if self.request.retries < 2:
        raise self.retry(countdown=0, queue=SECOND if self.request.hostname.endswith("first") else FIRST)
    return f"{self.request.retries} retries"


WORK = {
    "add": lambda a, b: add.s(int(a), int(b)),
    "chain": lambda: chain(add.s(1, 2).set(queue=FIRST), add.s(3).set(queue=SECOND), add.s(4)),
    "retry": lambda: stubborn.s().set(queue=FIRST),
}

if __name__ == "__main__":
    print(WORK[sys.argv[1]](*sys.argv[2:]).delay().get(timeout=60))
