"""Measures what re-checking directory users costs a broker. Linux only. Run scripts/install-slapd first.

    target/venv/bin/python scripts/benchmarks/recheck.py target/release/wardmq

OpenLDAP serves the users over TLS on loopback. Each is in five teams, and each team is in a department, which is in the
mapped group. Their connections stay idle, so all the processor time that the broker takes counts as re-checking.

It exits with 1 if that is over 2% of a core, or if a user was left out.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[2] / "integration-tests"
sys.path += [str(TESTS), str(TESTS / "login")]

from authority import Authority  # noqa: E402
from slapd import GROUPS, SEARCHER_PASSWORD, Slapd, password_of  # noqa: E402

from harness import Wardmq  # noqa: E402
from harness.usage import allow_all_descriptors, cpu_seconds  # noqa: E402
from logins import connect  # noqa: E402

TARGET_PERCENT = 2.0
INTERVAL = 30
TEAMS, TEAMS_OF_A_USER, DEPARTMENTS = 100, 5, 10
LOGINS_AT_ONCE = 20


def populate(slapd: Slapd, names: list[str]) -> str:
    """Returns the mapped group."""
    users, spread = [slapd.add_user(name) for name in names], TEAMS // TEAMS_OF_A_USER
    teams = [slapd.add_group(f"team{each}", *users[each % spread :: spread]) for each in range(TEAMS)]
    departments = [slapd.add_group(f"department{each}", *teams[each::DEPARTMENTS]) for each in range(DEPARTMENTS)]
    return slapd.add_group("staff", *departments)


async def measure(broker: Wardmq, slapd: Slapd, names: list[str], connections: int, rounds: int) -> bool:
    writers: list[asyncio.StreamWriter | None] = []
    for first in range(0, connections, LOGINS_AT_ONCE):
        batch = [names[each % len(names)] for each in range(first, min(first + LOGINS_AT_ONCE, connections))]
        writers += await asyncio.gather(*(connect(broker.amqp_port, password_of(name), name) for name in batch))
    if not all(writers):
        sys.exit(f"a login was refused:\n{broker.log()[-2000:]}")

    await asyncio.sleep(INTERVAL)
    logged, used, started = len(slapd.log()), cpu_seconds(broker.pid), time.monotonic()
    await asyncio.sleep(rounds * INTERVAL + 1)
    percent = 100 * (cpu_seconds(broker.pid) - used) / (time.monotonic() - started)
    log = slapd.log()[logged:]
    asked = [log.count(f"(&(uid={name})") for name in names]
    print(
        f"{connections:,} connections of {len(names):,} users: {percent:.2f}% of a core, for {sum(asked):,} re-checks, "
        f"{log.count('SRCH base='):,} searches and {log.count('ACCEPT')} new connections to the directory"
    )
    return percent <= TARGET_PERCENT and min(asked) > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build of wardmq")
    parser.add_argument("--connections", type=int, default=10_000)
    parser.add_argument("--users", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=2, help=f"how many rounds of {INTERVAL} s are measured")
    parser.add_argument("--member-of", action="store_true", help="find groups by memberOf, not by searching")
    options = parser.parse_args()
    allow_all_descriptors()

    with tempfile.TemporaryDirectory() as folder:
        authority = Authority(Path(folder))
        slapd = Slapd(Path(folder), *authority.server())
        try:
            names = [f"user{number}" for number in range(options.users)]
            staff = populate(slapd, names)
            settings = slapd.options(url=f"ldaps://127.0.0.1:{slapd.tls_port}", ca_file=authority.pem)
            settings |= {"module": "ldap", "flag": "sufficient", "group_base": None if options.member_of else GROUPS}
            lines = "".join(f'{key} = "{value}"\n' for key, value in settings.items() if value)
            config = f'[[login.default]]\n{lines}groups = {{ "{staff}" = "apps" }}\n'
            with Wardmq.temporary(options.binary, config) as broker:
                (broker.folder / "searcher").write_text(SEARCHER_PASSWORD)
                passed = asyncio.run(measure(broker.start(), slapd, names, options.connections, options.rounds))
        finally:
            slapd.stop()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
