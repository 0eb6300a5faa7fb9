import pytest
from frameworks import CELERY, CELERY_USERS, start_celery

from harness import eventually, free_port
from harness.web import send


@pytest.mark.parametrize("first", ["flower", "workers"])
def test_flower(stage, first):
    stage.follow("Celery", CELERY_USERS)
    port = free_port()

    def start_flower():
        options = ["--address=127.0.0.1", f"--port={port}"]
        stage.start("monitor", *CELERY, "flower", *options, FLOWER_UNAUTHENTICATED_API="true")

    def ask(path):
        try:
            response = send("GET", f"http://127.0.0.1:{port}/api/{path}")
        except OSError:
            return {}
        return response.json() if response.status == 200 else {}

    def succeeded():
        # Not by their state, which is RETRY again if one worker's event comes after the next one's.
        return sum(task["succeeded"] is not None for task in ask("tasks").values())

    def answers(worker):
        """Flower keeps what it has heard, so only a newer time shows that a worker has answered again."""
        before = ask("workers").get(worker, {}).get("timestamp")
        return ask("workers?refresh=1").get(worker, {}).get("timestamp") != before

    if first == "flower":
        start_flower()
        stage.wait_for_consumers("celeryev.*", 1)
    run_tasks = start_celery(stage, "workers")
    if first == "workers":
        start_flower()

    def work():
        # Each worker listens to the events too.
        stage.wait_for_consumers("celeryev.*", 3)
        eventually(lambda: answers("celery@worker1"))
        eventually(lambda: answers("celery@worker2"))
        before = succeeded()
        run_tasks()
        eventually(succeeded, before + 5)

    stage.assert_works_across_a_restart(work)
