"""docs/tutorial.md, run from the page."""

import os
import re
import subprocess
import sys
from pathlib import Path

from harness import ROOT

END = "-- end of block, status"


def test_each_block_prints_what_the_page_shows(wardmq):
    page = (ROOT / "docs/tutorial.md").read_text()
    page = page.replace("127.0.0.1:5672", f"127.0.0.1:{wardmq.amqp_port}")
    page = page.replace("http://127.0.0.1:15672", wardmq.http_url)
    blocks = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", page, re.DOTALL)
    script = "".join(f'{commands}echo "{END} $?"\n' for commands, _ in blocks)
    path = os.pathsep.join([str(wardmq.binary.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": wardmq.folder, "env": wardmq.env | {"PATH": path}, "text": True, "timeout": 60}
    output = subprocess.check_output(["bash", "-c", script], stderr=subprocess.STDOUT, **options)

    printed = re.findall(rf"(.*?){END} (\d+)\n", output, re.DOTALL)
    assert len(printed) == len(blocks) > 10
    for (commands, shown), (text, status) in zip(blocks, printed, strict=True):
        assert all(line in text for line in shown.splitlines()), (commands, text)
        assert (status != "0") == ("error:" in text) == shown.startswith("error:"), (commands, text)
    assert wardmq.json("queue", "show", "shipping.orders")["messages"] == 0
