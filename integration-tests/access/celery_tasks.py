"""The Celery application of test_recipes.py. Run as a script, it sends a task and prints the result."""

import os
import sys

from celery import Celery

app = Celery("celery_tasks", broker=os.environ["BROKER_URL"], backend="rpc://")


@app.task(name="add")
def add(a: int, b: int) -> int:
    return a + b


if __name__ == "__main__":
    print(add.delay(int(sys.argv[1]), int(sys.argv[2])).get(timeout=60))
