"""The shipped alert rules and dashboard, in a real Prometheus that scrapes a real cluster."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pika
import pytest
from linking import put_shovel

from harness import ROOT, eventually, web
from harness.metrics import Page
from harness.ports import free_port

SHIPPED = ROOT / "scripts/deploy/monitoring"
DASHBOARD = json.loads((SHIPPED / "dashboard.json").read_text())
VARIABLES = {"$job": "wardmq", "$namespace": ".*", "$owner": ".*", "$__rate_interval": "1m"}
# Nothing listens at the last module's address.
LOGINS = """
[[login.default]]
module = "token"
flag = "sufficient"
[[login.default]]
module = "password"
flag = "sufficient"
[[login.default]]
module = "http"
flag = "sufficient"
realm = "corp"
url = "http://127.0.0.1:PORT"
"""


def program(name):
    found = shutil.which(name, path=f"{ROOT}/target/prometheus/usr/bin:{os.environ['PATH']}")
    assert found, f"{name} is missing; run scripts/install-prometheus"
    return found


class Prometheus:
    def __init__(self):
        self.address = f"127.0.0.1:{free_port()}"

    def ask(self, path, **parameters):
        return web.send("GET", f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}").checked().json()["data"]

    def query(self, expression):
        """The labels and the value of each series that has a number."""
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        found = self.ask("query", query=expression)["result"]
        return [(each["metric"], float(each["value"][1])) for each in found if each["value"][1] != "NaN"]

    def values(self, expression):
        return sorted(value for _, value in self.query(expression))

    def is_ready(self):
        try:
            return web.get(f"http://{self.address}/-/ready")[0] == 200
        except ConnectionError:
            return False


@contextmanager
def scraping(folder, nodes, token):
    """With the shipped configuration, but for its pace and its targets."""
    shutil.copytree(SHIPPED, folder)
    config, targets = folder / "prometheus.yml", ", ".join(f'"127.0.0.1:{node.http_port}"' for node in nodes)
    config.write_text(config.read_text().replace("15s", "1s").replace('"127.0.0.1:15672"', targets))
    (folder / "wardmq.token").write_text(token)
    prometheus = Prometheus()
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={prometheus.address}",
    ]
    with subprocess.Popen([program("prometheus"), *flags]) as process:
        try:
            eventually(prometheus.is_ready)
            yield prometheus
        finally:
            process.kill()


@pytest.fixture(scope="module")
def site(make_shared_cluster):
    """A cluster with a message that came an hour ago, a tenant past its quota, and a shovel."""
    site = make_shared_cluster(config=LOGINS.replace("PORT", str(free_port())))
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    an_hour_ago = [f"LD_PRELOAD={library}", "FAKETIME=-1h", "FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_DISABLE_SHM=1"]
    for node in site.nodes.values():
        node.start(wrapper=["env", *an_hour_ago])
    node = site.settle()["n1"]
    node.add_user("boss", "admins")
    node.add_user("alice", "apps")
    channel = node.channel("alice")
    channel.queue_declare("stuck", durable=True)
    channel.basic_publish("", "stuck", b"m" * 1000, pika.BasicProperties(delivery_mode=2))
    for each in site.running():
        each.kill()
    site.start()
    node.cli("user", "set", "alice", "--max-bytes", "1000")
    node.cli("namespace", "set", "/", "--max-connections", "100", "--max-queues", "100")
    put_shovel(node, "carry", "boss", src_queue="from", dest_queue="to").checked()
    return site


@pytest.fixture(scope="module")
def prometheus(site, tmp_path_factory):
    """Its user is made by the manual's commands."""
    [commands] = re.findall(
        r"```sh\n(wardmq user add prometheus.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.S
    )
    node = site["n1"]
    path = f"{node.binary.parent}:{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", commands], cwd=node.folder, env=node.env | {"PATH": path}, check=True)
    token = (node.folder / "wardmq.token").read_text()
    with scraping(tmp_path_factory.mktemp("prometheus") / "in", site.running(), token) as started:
        eventually(lambda: started.values("up"), [1, 1, 1])
        yield started


def test_each_rule_fires_when_it_should_and_not_before():
    done = subprocess.run([program("promtool"), "test", "rules", "alerts.test.yml"], cwd=SHIPPED, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    rules, cases = ((SHIPPED / name).read_text() for name in ("alerts.yml", "alerts.test.yml"))
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"alertname: (\w+)\n +exp_alerts:\n", cases))


def test_every_query_of_the_dashboard_returns_data(site, prometheus):
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    channel = site["n2"].channel("boss")

    def without_data():
        channel.basic_publish("", "from", b"m", pika.BasicProperties(delivery_mode=2))
        return [query for query in queries if not prometheus.query(query)]

    eventually(without_data, [])
    variables = [each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
    assert len(queries) > 30 and len(variables) == 3
    for selector, label in (re.fullmatch(r"label_values\((.*), (\w+)\)", each).groups() for each in variables):
        assert any(label in labels for labels, _ in prometheus.query(selector)), selector


def test_the_rules_read_series_that_exist(site, prometheus):
    assert web.send("GET", f"{site['n1'].http_url}/api/whoami", headers=web.basic("ann", "unchecked")).status == 401
    rules = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
    read = {name for rule in rules for name in re.findall(r"wardmq_\w+", rule["query"])}
    eventually(lambda: read - set(prometheus.ask("label/__name__/values")), set())
    assert len(read) > 20 and [rule for rule in rules if rule["health"] == "err"] == []


def test_a_follower_answers_for_itself_and_passes_a_teams_filters_on(site):
    follower = site.others(site.leader())[0]
    follower.add_user("carol")
    follower.cli("team", "add", "pay", "--member", "carol")
    for queue in "pay.in", "pay.out":
        follower.channel("carol").queue_declare(queue)
    url = f"{follower.http_url}/metrics/detailed?family=queue_metrics&family=node_metrics&queue=in%24"
    teams, own = (Page(url, web.basic(user, follower.password(user))) for user in ("carol", "boss"))
    assert teams.labels("rabbitmq_detailed_queue_consumers") == [{"vhost": "/", "queue": "pay.in"}]
    assert "rabbitmq_detailed_queue_consumers" not in own.names and "rabbitmq_detailed_process_max_fds" in own.names
    assert own.labels("rabbitmq_identity_info")[0]["rabbitmq_node"] == f"wardmq@{follower.name}"
    assert web.send("GET", f"{url}(", headers=web.basic("boss", follower.password("boss"))).status == 400


def test_a_stuck_queue_fires_one_alert_that_outlasts_the_leader_and_sums_count_once(site, prometheus):
    def stuck():
        alerts = [
            each for each in prometheus.ask("alerts")["alerts"] if each["labels"]["alertname"] == "WardMQQueueStuck"
        ]
        return [(each["labels"]["queue"], each["labels"]["owner"], each["state"], each["activeAt"]) for each in alerts]

    def ready_by_node():
        joined = (
            "rabbitmq_queue_messages_ready * on (instance, job) group_left (rabbitmq_cluster) rabbitmq_identity_info"
        )
        found = prometheus.query(joined)
        return len({labels["rabbitmq_cluster"] for labels, _ in found}), sorted(value > 0 for _, value in found)

    eventually(lambda: [alert[:3] for alert in stuck()], [("stuck", "user:alice", "firing")])
    eventually(ready_by_node, (1, [False, False, True]))
    before, old = stuck(), site.leader()
    old.kill()
    new = site.leader(site.running())
    age = f'wardmq_queue_oldest_message_age_seconds{{instance="127.0.0.1:{new.http_port}"}}'
    eventually(lambda: len(prometheus.values(f"count_over_time({age}[1m]) > 2 and {age} > 3599")), 1)
    eventually(ready_by_node, (1, [False, True]))
    assert stuck() == before
