"""The nodes of one cluster, each a real process."""

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from harness.broker import BINARY, Wardmq
from harness.expect import PATIENCE, eventually
from harness.links import Links
from harness.ports import free_port


class Node(Wardmq):
    name: str
    cluster_port: int

    def status(self) -> Any:
        return json.loads(self.cli("cluster", "status", "--json", check=False).stdout or "{}")

    def transfer(self, *name: str) -> str:
        """Returns the new leader's name.

        Raft elects anew if the successor stalls for an election timeout, so that outcome counts only the second time.
        """
        command = ["cluster", "transfer", *name, "--json"]
        done = self.cli(*command, check=False)
        if "has not taken over, and" in done.stderr:
            self.cli("cluster", "wait", "--timeout", "5s", check=False)
            done = self.cli(*command, check=False)
        assert done.returncode == 0, done.stderr
        return str(json.loads(done.stdout)["name"])

    def wipe(self) -> None:
        if self.process is not None:
            self.kill()
        shutil.rmtree(self.data_dir)

    def exit_status(self) -> int:
        """Waits for it to end by itself."""
        assert self.process is not None, "it does not run"
        status, self.process = self.process.wait(PATIENCE), None
        return status


class Cluster:
    """Nodes n1, n2 and so on, which are not started yet. `config` goes before each node's [cluster] table.

    With `can_be_cut`, they talk through `links`.
    """

    def __init__(
        self,
        folder: Path,
        size: int = 3,
        config: str = "",
        can_be_cut: bool = False,
        binary: Path = BINARY,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.folder, self.config, self.binary, self.env = folder, config, binary, env
        self.secret, self.links, self.can_be_cut = os.urandom(32).hex(), Links(), can_be_cut
        self.ports = {f"n{number + 1}": free_port() for number in range(size)}
        self.nodes = {name: self._make(name) for name in list(self.ports)}

    def _make(self, name: str) -> Node:
        def address(other: str, port: int) -> str:
            return f"127.0.0.1:{self.links.open(name, other, port) if self.can_be_cut and other != name else port}"

        members = ", ".join(f'{other} = "{address(other, port)}"' for other, port in self.ports.items())
        table = f'[cluster]\nname = "{name}"\nsecret_file = "cluster.secret"\nmembers = {{ {members} }}\n'
        node = Node(self.folder / name, f"{self.config}\n{table}", self.binary, self.env)
        node.name, node.cluster_port = name, self.ports[name]
        (node.folder / "cluster.secret").touch(0o600)
        (node.folder / "cluster.secret").write_text(self.secret + "\n")
        return node

    def newcomer(self, name: str) -> Node:
        """A further node, which is no member yet."""
        self.ports[name] = free_port()
        self.nodes[name] = self._make(name)
        return self.nodes[name]

    def __getitem__(self, name: str) -> Node:
        return self.nodes[name]

    def running(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.process is not None]

    def start(self) -> Self:
        """Starts those that do not run, and waits until all have caught up."""
        for node in self.nodes.values():
            if node.process is None:
                node.start()
        return self.settle()

    def settle(self) -> Self:
        done = self.running()[0].cli("cluster", "wait", "--timeout", f"{PATIENCE + 20}s", check=False)
        assert done.returncode == 0, f"{done.stdout}{done.stderr}"
        return self

    def leader(self, among: Iterable[Node] | None = None) -> Node:
        """Waits until one of `among`, or of all that run, serves."""
        candidates, found = list(among or self.running()), list[Node]()

        def find() -> bool:
            name = candidates[0].status().get("leader")
            found.extend(node for node in candidates if node.name == name)
            return bool(found)

        eventually(find)
        return found[0]

    def others(self, node: Node) -> list[Node]:
        return [other for other in self.running() if other is not node]

    def isolate(self, node: Node, sending: bool = True, receiving: bool = True) -> None:
        for other in self.nodes:
            if sending:
                self.links.cut(node.name, other)
            if receiving:
                self.links.cut(other, node.name)

    def logs(self, characters: int = 3000) -> str:
        return "\n".join(f"== {name}\n{node.log()[-characters:]}" for name, node in self.nodes.items())

    def close(self) -> None:
        for node in self.running():
            node.kill()
        for node in self.nodes.values():
            node.close()
        self.links.close()
