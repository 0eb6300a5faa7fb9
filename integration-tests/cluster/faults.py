"""What can happen to a cluster. Each fault leaves it whole again."""

import random
import struct
import subprocess
import time
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP

from harness import eventually


def build_shim(folder):
    library = folder / "shim.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-O1", "-o", library, Path(__file__).with_name("shim.c"), "-ldl"], check=True
    )
    return {"LD_PRELOAD": str(library)}


def cut_power(nodes):
    """Kills them at once, and takes back what they had not synced. They must run with the shim."""
    for node in nodes:
        node.signal(SIGKILL)
    for node in nodes:
        node.exit_status()
        for undo in node.folder.glob("undo-*"):
            name, data, records = undo.name.removeprefix("undo-"), undo.read_bytes(), []
            while len(data) >= 16:
                offset, count = struct.unpack_from("=QQ", data)
                records.append((offset, data[16 : 16 + count]))
                data = data[16 + count :]
            path = node.data_dir / ("messages" if name == "floor" else "cluster") / name
            if path.exists():
                with path.open("r+b") as file:
                    for offset, old in reversed(records):
                        file.seek(offset)
                        file.write(old)
            undo.unlink()


class Faults:
    """The cluster must run with the shim, and have links that can be cut."""

    def __init__(self, cluster, workload, seed):
        self.cluster, self.workload, self.random = cluster, workload, random.Random(seed)

    def minority(self):
        """The leader, and as many others as the cluster can do without."""
        leader = self.cluster.leader()
        return [leader, *self.random.sample(self.cluster.others(leader), len(self.cluster.nodes) // 2 - 1)]

    def follower(self):
        return self.random.choice(self.cluster.others(self.cluster.leader()))

    def await_successor(self, lost):
        self.cluster.leader([node for node in self.cluster.running() if node not in lost])

    def leader_loses_power(self):
        cut_power(self.minority())
        self.workload.await_progress()

    def all_lose_power(self):
        cut_power(self.cluster.running())

    def leader_freezes(self):
        frozen = self.minority()
        for node in frozen:
            node.signal(SIGSTOP)
        self.await_successor(frozen)
        for node in frozen:
            node.signal(SIGCONT)

    def leader_is_cut_off(self, **directions):
        lost = self.minority()
        for node in lost:
            self.cluster.isolate(node, **directions)
        self.await_successor(lost)
        self.cluster.links.mend()

    def leader_cannot_hear(self):
        self.leader_is_cut_off(sending=False)

    def leader_cannot_be_heard(self):
        self.leader_is_cut_off(receiving=False)

    def lease_lapses_and_returns(self):
        for node in self.cluster.others(self.cluster.leader()):
            node.signal(SIGSTOP)
        time.sleep(self.random.uniform(0.5, 1.2))
        for node in self.cluster.running():
            node.signal(SIGCONT)

    def leader_loses_its_disk(self):
        self.cluster.leader().wipe()
        self.workload.await_progress()

    def healing_is_interrupted(self):
        node = self.follower()
        node.wipe()
        before = node.log().count("receiving a copy")
        node.start()
        eventually(lambda: node.log().count("receiving a copy") > before)
        time.sleep(self.random.uniform(0, 0.1))
        cut_power([self.random.choice([node, self.cluster.leader()])])

    def bit_flips(self):
        """The node finds the damage and stops, unless the bit was in nothing that it still needs."""
        node = self.follower()
        node.kill()
        path = self.random.choice(list(node.data_dir.glob("cluster/*.log")))
        data = bytearray(path.read_bytes())
        data[self.random.randrange(len(data) // 2)] ^= 1 << self.random.randrange(8)
        path.write_bytes(data)
        try:
            node.start()
        except AssertionError:
            assert node.exit_status() == 1
            assert "empty the data folder and start this node again" in node.log().splitlines()[-1]
            node.wipe()

    def leadership_is_transferred(self):
        self.random.choice(self.cluster.running()).cli("cluster", "transfer", check=False)

    def leader_restarts(self):
        assert self.cluster.leader().stop() == 0

    def run(self, name):
        getattr(self, name)()
        self.cluster.start()
        self.workload.await_progress()


FAULTS = [
    "leader_loses_power",
    "all_lose_power",
    "leader_freezes",
    "leader_is_cut_off",
    "leader_cannot_hear",
    "leader_cannot_be_heard",
    "lease_lapses_and_returns",
    "leader_loses_its_disk",
    "healing_is_interrupted",
    "bit_flips",
    "leadership_is_transferred",
    "leader_restarts",
]
