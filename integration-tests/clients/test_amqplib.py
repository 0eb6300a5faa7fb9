"""Node's amqplib, which scripts/install-test-tools puts under target/."""

import os
import subprocess
from pathlib import Path

from harness import PATIENCE, ROOT


def test_amqplib_does_real_work(wardmq):
    wardmq.add_user("shop", "apps")
    command = ["node", Path(__file__).with_name("amqplib_work.js"), wardmq.url("shop")]
    env = os.environ | {"NODE_PATH": str(ROOT / "target/npm/node_modules")}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert (done.returncode, done.stdout.count("ok: ")) == (0, 5), done.stdout + done.stderr
