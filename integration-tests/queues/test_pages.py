"""The examples that open docs/queues.md and docs/streams.md work as they stand."""

import os
import re
import subprocess
import sys

from harness import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run(wardmq, *command):
    env = wardmq.env | {"PATH": f"{wardmq.binary.parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        command, cwd=wardmq.folder, env=env, input="", check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def test_the_page_on_queues(wardmq):
    shown = run(wardmq, "bash", "-euc", blocks("queues.md", "sh")[0])
    assert re.search(r"Ready\W+1\n.*Duplicates dropped\W+1\n", shown, re.DOTALL), shown


def test_the_page_on_streams(wardmq):
    wardmq.cli("user", "add", "alice", "--group", "apps", "--password-stdin", stdin="alice-secret")
    program = blocks("streams.md", "python")[0].replace("127.0.0.1", f"127.0.0.1:{wardmq.amqp_port}")
    assert run(wardmq, sys.executable, "-c", program) == blocks("streams.md", "text")[0]
    run(wardmq, "bash", "-euc", blocks("streams.md", "sh")[0])
    assert wardmq.json("queue", "show", "shop.events")["policy"] == "shop.keep"
