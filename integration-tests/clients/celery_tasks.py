"""The application that the Celery worker runs."""

import os

from celery import Celery


def make_app(url):
    app = Celery("tasks", broker=url, backend="rpc://", set_as_current=False)
    app.conf.update(worker_prefetch_multiplier=1, broker_transport_options={"confirm_publish": True})
    return app


app = make_app(os.environ.get("BROKER_URL"))


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="flaky", bind=True)
def flaky(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
    return self.request.retries


@app.task(name="fail")
def fail():
    raise ValueError("as asked")
