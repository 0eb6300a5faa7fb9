"""Every fault once, under load, with the history checked. scripts/soak-cluster goes on for longer."""

import os
import random

import pytest
from faults import FAULTS, Faults, cut_power
from history import History, Workload, body


@pytest.fixture
def loaded(make_cluster, shim):
    workloads = []

    def load(size, seed):
        cluster = make_cluster(size, '[storage]\nmemory_budget = "1MiB"', can_be_cut=True, env=shim).start()
        cluster["n1"].add_user("app", "apps")
        workloads.append(Workload(cluster, seed))
        workloads[-1].await_progress()
        return cluster, workloads[-1]

    yield load
    for workload in workloads:
        workload.is_over.set()


def rounds():
    if "SOAK_ROUNDS" not in os.environ:
        return [(3, 3, random.Random(3).sample(FAULTS, len(FAULTS))), (5, 5, FAULTS[:4])]
    seeds = range(first := int(os.environ["SOAK_SEED"]), first + int(os.environ["SOAK_ROUNDS"]))
    return [(3 + seed % 2 * 2, seed, random.Random(seed).choices(FAULTS, k=30)) for seed in seeds]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("size", "seed", "names"), rounds())
def test_nothing_that_was_confirmed_is_lost(loaded, size, seed, names):
    cluster, workload = loaded(size, seed)
    faults = Faults(cluster, workload, seed)
    for name in names:
        print(name)
        faults.run(name)
    history = workload.finish()
    history.check()
    assert history.committed


def test_the_checker_fails_when_nodes_do_not_sync(loaded):
    cluster, workload = loaded(3, seed=1)
    for node in cluster.running():
        (node.folder / "no-sync").touch()
    workload.await_progress()
    cut_power(cluster.running())
    workload.stop()
    for node in cluster.nodes.values():
        (node.folder / "no-sync").unlink()
    # A node that has made a checkpoint meanwhile finds that its log lacks entries, and refuses to start.
    with pytest.raises(AssertionError, match=r"confirmed messages never came out|has not settled|ended at start"):
        cluster.start()
        workload.finish().check()


def bodies(source, *numbers):
    return [body(source, number) for number in numbers]


@pytest.mark.parametrize(
    ("history", "finding"),
    [
        (History([("p", 0)], [], bodies("p", 0), []), "never came out of `kept`"),
        (History([("p", 0), ("p", 1)], [], bodies("p", 1, 0), bodies("p", 0, 1)), "out of order"),
        (History([], [], [body("p", 9) + b"!"]), "altered"),
        (History([], [], bodies("p", 0), bodies("p", 0, 0)), "twice"),
        (History([], [], [], bodies("p", 0)), "only one queue"),
        (History([], [0]), "transaction is lost"),
        (History([], [], [], [], bodies("tx", 0, 1)), "in part"),
    ],
)
def test_the_checker_finds_each_kind_of_broken_promise(history, finding):
    with pytest.raises(AssertionError, match=finding):
        history.check()
