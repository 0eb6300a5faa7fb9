"""The compose files and the Kubernetes manifests, run as plain processes."""

import json
import subprocess
from base64 import b64encode

import pika
import pytest
from containers import DEPLOY, IS_ROOT, PRIVATE_MOUNTS, Site, manifests

from harness import eventually

FILES = [f"{kind}/{size}.yaml" for kind in ("compose", "kubernetes") for size in ("one-node", "three-nodes")]
PERSISTENT = pika.BasicProperties(delivery_mode=2)
needs_two_users = pytest.mark.skipif(not IS_ROOT, reason="only root can give files to another user")


@pytest.fixture
def make_site():
    if subprocess.run([*PRIVATE_MOUNTS, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no private mounts")
    made = []
    yield lambda file: made.append(Site(file)) or made[-1]
    for site in made:
        site.close()


def publish(container, body):
    channel = container.channel()
    channel.queue_declare("orders", durable=True)
    channel.basic_publish("", "orders", body, PERSISTENT)
    channel.connection.close()


def drain(container):
    channel = container.channel()
    bodies = list(iter(lambda: channel.basic_get("orders", auto_ack=True)[2], None))
    channel.connection.close()
    return bodies


def settle(container):
    done = container.exec("cluster", "wait", "--timeout", "50s")
    assert done.returncode == 0, done


@pytest.mark.parametrize("file", FILES)
def test_it_serves_over_tls_with_no_manual_step_and_no_false_warning(make_site, file):
    site = make_site(file)
    nodes = site.start()
    publish(nodes[0], b"one")
    assert drain(nodes[-1]) == [b"one"]
    token = {"Authorization": f"Bearer {site.secret('prometheus-token')}"}
    pages = [node.get(node.spec.ports[1], "/metrics", token) for node in nodes]
    assert [status for status, _ in pages] == [200] * len(nodes)
    assert sum('queue="orders"' in page for _, page in pages) == 1
    assert sum('exchange="amq.topic"' in page for _, page in pages) == 1
    guest = {"Authorization": f"Basic {b64encode(b'guest:guest').decode()}"}
    for node in nodes:
        assert all(node.passes(use) for use in node.spec.probes)
        assert set(node.warnings()) <= {"a member cannot be reached"}
        assert node.get(node.spec.ports[1], "/metrics", guest)[0] == 401
        assert not list(node.volume.rglob("admin-password"))
        assert site.secret("admin-password") not in node.log()


def test_one_pod_keeps_its_data_over_a_remount_and_is_restored_from_an_archive(make_site):
    [pod] = make_site("kubernetes/one-node.yaml").start()
    publish(pod, b"one")
    pod.stop()
    archive = pod.start().wait_until("ready").exec("backup", "-").stdout
    pod.stop()
    pod.empty_volume()
    pod.mount()
    assert pod.exec("restore", "-", stdin=archive).returncode == 0
    assert drain(pod.start().wait_until("ready")) == [b"one"]
    assert pod.warnings() == []


def test_three_pods_outlast_late_names_a_rolling_restart_and_an_empty_volume(make_site):
    site = make_site("kubernetes/three-nodes.yaml")
    pods = [pod.start() for pod in site.containers]
    for pod in pods:
        pod.wait_until("started")
        eventually(lambda pod=pod: "a member cannot be reached" in pod.warnings())
        assert pod.passes("live") and not pod.passes("ready")
    site.publish_names()
    settle(pods[0])
    publish(pods[1].wait_until("ready"), b"before")

    for pod in reversed(pods):
        text, *rest = pod.spec.files["/etc/wardmq/apply.toml"]
        pod.spec.files = pod.spec.files | {"/etc/wardmq/apply.toml": (text + "[teams.shop]\n", *rest)}
        pod.stop()
        pod.start().wait_until("started")
        site.publish_names()
        settle(pod.wait_until("ready"))
        publish(pod, pod.spec.name.encode())
    assert pods[0].exec("team", "show", "shop").returncode == 0

    # The founder, which must not found a second cluster.
    pods[0].stop()
    pods[0].empty_volume()
    assert not pods[0].start().wait_until("started").passes("ready")
    site.publish_names()
    settle(pods[0].wait_until("ready"))
    assert drain(pods[0]) == [b"before", b"wardmq-2", b"wardmq-1", b"wardmq-0"]
    assert not [warning for pod in pods for warning in pod.warnings() if "chmod" in warning]


@needs_two_users
@pytest.mark.parametrize(("mode", "warns"), [(0o2770, False), (0o2775, False), (0o2777, True), (0o770, True)])
def test_the_top_of_a_group_volume_draws_a_warning_only_if_it_is_open(make_site, mode, warns):
    [pod] = make_site("kubernetes/one-node.yaml").containers
    pod.spec.env["WARDMQ_DATA_DIR"], mount = pod.spec.volume, pod.mount
    pod.mount = lambda: (mount(), pod.volume.chmod(mode))
    assert any("chmod 700" in warning for warning in pod.start().wait_until("ready").warnings()) == warns


@needs_two_users
@pytest.mark.parametrize(
    ("owner", "mode", "is_safe"), [(0, 0o440, True), (0, 0o444, False), (0, 0o460, False), (10001, 0o440, False)]
)
def test_a_group_may_read_the_clusters_secret_only_if_root_hands_it_over(make_site, owner, mode, is_safe):
    pod = make_site("kubernetes/three-nodes.yaml").containers[0]
    path, pod.address = pod.spec.env["WARDMQ_CLUSTER_SECRET_FILE"], "127.0.0.1"
    pod.spec.files[path] = (pod.spec.files[path][0], owner, mode)
    pod.mount()
    done = pod.exec("config", "check", "--json")
    assert json.loads(done.stdout)["warnings"] == [] if is_safe else b"other system users" in done.stderr


def test_the_manifests_let_a_cluster_form_and_keep_its_majority():
    objects = manifests("three-nodes.yaml")
    stateful = objects["StatefulSet", "wardmq"]["spec"]
    names = objects["Service", stateful["serviceName"]]["spec"]
    assert stateful["podManagementPolicy"] == "Parallel" and names["publishNotReadyAddresses"]
    budget = objects["PodDisruptionBudget", "wardmq"]["spec"]
    assert 0 < budget["maxUnavailable"] < stateful["replicas"] / 2
    assert budget["selector"]["matchLabels"] == names["selector"] == stateful["template"]["metadata"]["labels"]


def test_secrets_are_private_and_never_replaced(tmp_path):
    def make(*names):
        return subprocess.run([DEPLOY / "make-secrets", tmp_path / "s", *names], capture_output=True).returncode

    assert make("mq.example,IP:10.0.0.1") == 2 and make("mq.example", "10.0.0.1", "::1") == 0
    made = {path: path.read_bytes() for path in (tmp_path / "s").iterdir()}
    assert all(path.stat().st_mode & 0o077 == 0 for path in made) and tmp_path / "s/ca.key" not in made
    assert make() != 0 and made == {path: path.read_bytes() for path in made}
