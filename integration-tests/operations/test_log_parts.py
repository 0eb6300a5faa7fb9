"""Levels for single parts of the log."""

import pytest

from harness import eventually


@pytest.mark.parametrize(
    ("part", "shown", "hidden"),
    [
        ("wardmq_sasl", "login accepted", "connection opened"),
        ("wardmq_amqp_server", "connection opened", "login accepted"),
    ],
)
def test_a_level_for_one_part_leaves_the_others_alone(make_wardmq, part, shown, hidden):
    broker = make_wardmq(f"[log]\nlevel = 'warn,{part}=debug'").start()
    broker.add_user("alice", "apps")
    broker.connect("alice").channel()
    eventually(lambda: shown in broker.log())
    assert hidden not in broker.log()
