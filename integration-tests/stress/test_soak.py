"""scripts/soak, briefly."""

import subprocess

from harness import BINARY, ROOT


def test_a_short_soak_finds_no_breach():
    command = [ROOT / "scripts/soak", BINARY, "--minutes", "0.25", "--seed", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "No breach." in done.stdout, done.stdout + done.stderr
