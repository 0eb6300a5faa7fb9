"""Shovels and moves across a failover."""

from linking import expect_shovel, fill, first_of_each, numbers, put_shovel, ready, take, take_until

from harness import eventually


def test_the_next_leader_runs_the_shovels(cluster, make_wardmq):
    far, leader, count = make_wardmq().start("--dev"), cluster.leader(), 10_000
    leader.add_user("ops", "admins")
    far.channel().queue_declare("out", durable=True)
    channel = leader.channel("app")
    for name in "in", "last":
        channel.queue_declare(name, durable=True)
    fill(far, "out", range(count))
    follower = cluster.others(leader)[0]
    put_shovel(follower, "on", "app", src_queue="in", dest_queue="last").checked()
    put_shovel(
        follower, "pull", "ops", src_uri=far.url(), src_queue="out", dest_queue="in", src_prefetch_count=50
    ).checked()
    eventually(lambda: ready(channel, "last") > 0)
    leader.kill()
    leader = cluster.leader()
    expect_shovel(leader, "pull", "running", user="ops")
    assert first_of_each(take_until(leader.channel("app"), "last", count - 1)) == list(range(count))
    assert far.json("queue", "show", "out")["consumers"] == 1


def test_a_move_that_has_answered_is_on_a_majority(cluster):
    leader = cluster.leader()
    for name in "from", "to":
        leader.cli("queue", "create", name, user="app")
    fill(leader, "from", range(5000), "app")
    cluster.others(leader)[0].cli("queue", "move", "from", "--to", "to", user="app")
    leader.kill()
    channel = cluster.leader().channel("app")
    assert (ready(channel, "from"), numbers(take(channel, "to"))) == (0, list(range(5000)))
