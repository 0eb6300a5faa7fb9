"""Queues that are empty at a start."""

from harness import eventually


def test_an_empty_queue_still_expires_and_keeps_its_policy_after_a_restart(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    channel = wardmq.channel()
    channel.queue_declare("short", durable=True)
    wardmq.cli("policy", "create", "one", "^short$", "max-length=1", "--yes")
    channel.queue_declare("brief", durable=True, arguments={"x-expires": 2000})
    channel = wardmq.restart(crash=True).channel()
    for body in (b"first", b"second"):
        channel.basic_publish("", "short", body)
    eventually(lambda: [(queue["name"], queue["messages"]) for queue in wardmq.json("queue", "list")], [("short", 1)])
