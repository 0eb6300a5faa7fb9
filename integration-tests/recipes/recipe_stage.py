"""A broker, and the applications that run against it, each as its own user."""

import itertools
import os
import re
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

from access_site import Site, code_of

from harness import ROOT, eventually

APPS = Path(__file__).with_name("apps")


def recipe(title):
    """The commands under a heading of the page."""
    section = (ROOT / "docs/recipes.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    [commands] = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    lines = commands.replace("\\\n", "").splitlines()
    assert len([line for line in lines if not line.startswith("wardmq team add ")]) <= 3
    return commands


class Program:
    """An application that takes its orders on standard input, and prints what it has done."""

    def __init__(self, command, environment, log):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=log.parent, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output, text=True
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def tell(self, order):
        print(order, file=self.process.stdin, flush=True)

    def has_said(self, text):
        # Not a whole line, because another thread may log before the line has ended.
        return re.search(rf"{re.escape(text)}(?!\d)", self.output()) is not None

    def expect(self, text):
        eventually(lambda: self.has_said(text) or self.process.poll() is not None)
        assert self.has_said(text)

    def do(self, order, answer="done"):
        self.tell(order)
        self.expect(f"{order}: {answer}")

    def end(self):
        # Not a kill, which would leave a worker's child processes behind.
        self.process.terminate()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
        self.process.communicate()


class Stage(Site):
    def __init__(self, broker):
        super().__init__(broker)
        self.programs = []
        # No two orders are alike, so an old answer never passes for a new one.
        self.numbers = itertools.count(1)

    def follow(self, title, users):
        for user in users:
            if user not in self.tokens:
                self.add_user(user)
        self.shell(recipe(title))

    def start(self, user, *command, **variables):
        environment = os.environ | {
            "BROKER_URL": self.broker.url(user, self.tokens[user]),
            "PYTHONPATH": str(APPS),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
        }
        log = self.folder / f"{user}-{next(self.numbers)}.log"
        self.programs.append(Program(command, environment | variables, log))
        return self.programs[-1]

    def end_programs(self):
        while self.programs:
            program = self.programs.pop()
            program.end()
            print(f"--- {program.log.name}\n{program.output()[-3000:]}")

    def queues(self, pattern):
        return [queue for queue in self.call("GET", "/api/queues") if fnmatchcase(queue["name"], pattern)]

    def wait_for_consumers(self, pattern, count):
        eventually(lambda: sum(queue["consumers"] for queue in self.queues(pattern)), count)

    def assert_nothing_was_refused(self):
        # The log is written in the background. Once it holds a refusal made now, it holds all earlier ones.
        marker = f"marker{next(self.numbers)}"
        self.add_user(marker, may_open=True)
        assert code_of(lambda: self.channel(marker).queue_declare("marker")) == 403
        eventually(lambda: self.call("GET", "audit", event="refused", actor=marker) != [])
        assert [each for each in self.call("GET", "audit", event="refused") if each.get("target") != "marker"] == []
        assert self.broker.json("route", "list", "--suspended") == []

    def assert_forbidden(self, user, *calls):
        """Each call is the name of a method of pika's channel, followed by its arguments."""
        codes = {call: code_of(lambda call=call: getattr(self.channel(user), call[0])(*call[1:])) for call in calls}
        assert codes == dict.fromkeys(calls, 403)

    def assert_works_across_a_restart(self, work):
        work()
        self.restart()
        work()
        self.assert_nothing_was_refused()


def reading_or_removing(queue):
    return [
        ("basic_get", queue),
        ("basic_consume", queue, print),
        ("queue_purge", queue),
        ("queue_delete", queue),
    ]
