"""A binding that turns a message away is in the audit log, however soon it is removed."""

import pytest
from admin_support import audit_records, request

from harness import eventually


@pytest.mark.parametrize("removal", ["unbind", "delete"])
def test_a_binding_that_is_removed_at_once_is_recorded_as_suspended(wardmq, removal):
    wardmq.add_user("alice", "apps")
    wardmq.add_user("bob", "apps")
    alice, bob = wardmq.channel("alice"), wardmq.channel("bob")
    alice.confirm_delivery()
    alice.exchange_declare("x")
    grant = {"kind": "exchange", "namespace": "/", "name": "x", "subject": "bob", "actions": ["bind"]}
    queues = [f"q{number}" for number in range(10)]
    for queue in queues:
        assert request(wardmq, "POST", "resource/grant", grant, user="alice").status == 200
        bob.queue_declare(queue)
        bob.queue_bind(queue, "x", "k")
        assert request(wardmq, "POST", "resource/revoke", grant, user="alice").status == 200
        alice.basic_publish("x", "k", b"turned away")
        if removal == "unbind":
            bob.queue_unbind(queue, "x", "k")
        else:
            bob.queue_delete(queue)

    def suspended():
        records = [str(record) for record in audit_records(wardmq) if record["event"] == "route-suspended"]
        return [queue for queue in queues if any(f"'{queue}'" in record for record in records)]

    eventually(suspended, queues)
