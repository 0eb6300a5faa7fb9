"""Runs what the compose files and the manifests describe, as plain processes.

A container gets a folder for its files, a loopback address, and a hosts file in place of DNS. Only its paths, its ports
and `0.0.0.0` are rewritten. When the tests run as root, it runs as the file's user, and files have their real owners.
"""

import json
import os
import re
import shutil
import ssl
import subprocess
import tempfile
from dataclasses import dataclass, field
from http.client import HTTPSConnection
from pathlib import Path

import pika
import yaml

from harness import BINARY, PATIENCE, ROOT, eventually, free_port

DEPLOY = ROOT / "scripts/deploy"
IMAGE = (DEPLOY / "Dockerfile").read_text().rpartition("\nFROM ")[2]
IS_ROOT = os.geteuid() == 0
PRIVATE_MOUNTS = ["unshare", "--mount"] if IS_ROOT else ["unshare", "--map-root-user", "--mount"]
# No name is ever looked up beyond the hosts file.
MOUNT_AND_RUN = """
mount --bind "$1/hosts" /etc/hosts && mount --bind "$1/nsswitch.conf" /etc/nsswitch.conf &&
mount --bind "$2" "$1/binary" && shift 2 && exec "$@"
"""


def of_image(instruction):
    [argument] = re.findall(rf"^{instruction} (.*)$", IMAGE, re.MULTILINE)
    return argument


@dataclass
class Spec:
    name: str
    host: str
    user: int
    args: list
    env: dict
    volume: str
    # By path: the text, the owner and the mode.
    files: dict
    # Each is a command, or the port and path of an HTTPS request.
    probes: dict
    fs_group: int | None = None
    ports: list = field(default_factory=list)


def from_compose(name, secrets):
    project = yaml.safe_load((DEPLOY / "compose" / name).read_text())
    for host, service in project["services"].items():
        user, files = int(service["user"].split(":")[0]), {}
        for secret in service["secrets"]:
            source = Path(project["secrets"][secret["source"]]["file"]).relative_to("secrets")
            files[secret["target"]] = ((secrets / source).read_text(), user, 0o600)
        (_, volume), (config, target, _) = (mount.split(":") for mount in service["volumes"])
        for path in (DEPLOY / "compose" / config).iterdir():
            files[f"{target}/{path.name}"] = (path.read_text(), 0, 0o644)
        probes, ports = {"ready": service["healthcheck"]["test"][1:]}, [p.split(":")[2] for p in service["ports"]]
        args, env = service.get("command", json.loads(of_image("CMD"))), service.get("environment", {})
        yield Spec(host, host, user, args, env, volume, files, probes, ports=[int(port) for port in ports])


def manifests(name):
    objects = yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def documented_secrets(folder):
    """What the manual's `kubectl create secret` commands would make."""
    manual = (ROOT / "docs/deployment.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^kubectl create secret \w+ (\S+) (.*)$", manual, re.MULTILINE)
    names = {name: re.findall(r"secrets/([\w.-]+)", flags) for name, flags in commands}
    return {name: {key: (folder / key).read_text() for key in keys} for name, keys in names.items()}


def from_kubernetes(name, secrets):
    objects, secrets = manifests(name), documented_secrets(secrets)
    stateful = objects["StatefulSet", "wardmq"]["spec"]
    pod, files = stateful["template"]["spec"], {}
    [container], [claim] = pod["containers"], stateful["volumeClaimTemplates"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    for volume in pod["volumes"]:
        if "configMap" in volume:
            sources, mode = [objects["ConfigMap", volume["configMap"]["name"]]["data"]], 0o644
        else:
            sources = [secrets[source["secret"]["name"]] for source in volume["projected"]["sources"]]
            mode = volume["projected"]["defaultMode"] | 0o440
        files |= {f"{mounts[volume['name']]}/{key}": (text, 0, mode) for it in sources for key, text in it.items()}
    ports, probes = {port["name"]: port["containerPort"] for port in container["ports"]}, {}
    for use, key in {"started": "startupProbe", "live": "livenessProbe", "ready": "readinessProbe"}.items():
        request = container[key]["httpGet"]
        assert request["scheme"] == "HTTPS"
        probes[use] = (ports[request["port"]], request["path"])
    served = [ports[port["targetPort"]] for port in objects["Service", "wardmq"]["spec"]["ports"]]
    user, group = (pod["securityContext"][key] for key in ("runAsUser", "fsGroup"))
    for number in range(stateful["replicas"]):
        fields = {"metadata.name": f"wardmq-{number}"}
        env = {
            it["name"]: it.get("value") or fields[it["valueFrom"]["fieldRef"]["fieldPath"]] for it in container["env"]
        }
        name, volume = fields["metadata.name"], mounts[claim["metadata"]["name"]]
        host = f"{name}.{stateful['serviceName']}"
        yield Spec(name, host, user, container["args"], env, volume, files, probes, group, served)


def own(path, user, group, mode):
    if IS_ROOT:
        os.chown(path, user, group)
    else:
        # Whoever owns a file needs no group to read it.
        mode &= 0o700
    path.chmod(mode)


class Container:
    def __init__(self, site, spec):
        self.site, self.spec, self.root = site, spec, site.folder / spec.name
        self.process, self.address, self.log_path = None, None, site.folder / f"{spec.name}.log"
        self.volume = self.root / spec.volume[1:]
        self.empty_volume()

    def local(self, text):
        text = re.sub(r"(?<=:)\d{4,5}\b", lambda port: str(self.site.ports[int(port[0])]), text)
        text = re.sub(r"/(run/secrets|var/lib|etc)/wardmq", lambda path: f"{self.root}{path[0]}", text)
        return text.replace("0.0.0.0", self.address)

    def empty_volume(self):
        shutil.rmtree(self.volume, ignore_errors=True)
        self.volume.mkdir(parents=True)
        if self.spec.fs_group is None:
            own(self.volume, self.spec.user, self.spec.user, 0o700)
        else:
            (self.volume / "lost+found").mkdir(0o700)

    def mount(self):
        group = self.spec.fs_group
        for target, (text, owner, mode) in self.spec.files.items():
            path = self.root / target[1:]
            stored = path if group is None else path.parent / "..data" / path.name
            stored.parent.mkdir(parents=True, exist_ok=True)
            for old in path, stored:
                old.unlink(missing_ok=True)
            stored.write_text(self.local(text) if path.suffix == ".toml" else text)
            own(stored, owner, group or owner, mode)
            if stored != path:
                path.symlink_to(stored.relative_to(path.parent))
        for path in [self.volume, *self.volume.rglob("*")] if group else []:
            own(path, -1, group, path.stat().st_mode & 0o7777 | (0o2770 if path.is_dir() else 0o660))

    def command(self, *args):
        assert json.loads(of_image("ENTRYPOINT")) == ["wardmq"]
        groups = f"--groups={self.spec.fs_group or self.spec.user}"
        as_user = ["setpriv", f"--reuid={self.spec.user}", f"--regid={self.spec.user}", groups, "--no-new-privs"]
        folder, env = self.site.folder, dict([of_image("ENV").split("=")]) | self.spec.env
        wrapper = [*PRIVATE_MOUNTS, "sh", "-c", MOUNT_AND_RUN, "sh", folder, BINARY, *(as_user if IS_ROOT else [])]
        return {
            "args": [*wrapper, folder / "binary", *args],
            "cwd": self.root / of_image("WORKDIR")[1:],
            "env": {"PATH": os.environ["PATH"]} | {key: self.local(value) for key, value in env.items()},
        }

    def start(self):
        """Each time at a new address, which the others learn from `Site.publish_names`."""
        self.address = next(self.site.addresses)
        self.mount()
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(**self.command(*self.spec.args), stdout=log, stderr=log)
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log()

    def exec(self, *args, stdin=b""):
        return subprocess.run(**self.command(*args), input=stdin, capture_output=True, timeout=2 * PATIENCE)

    def get(self, port, path, headers=None):
        client = HTTPSConnection(self.address, self.site.ports[port], context=self.site.trust(), timeout=PATIENCE)
        try:
            client.request("GET", path, headers=headers or {})
            answer = client.getresponse()
            return answer.status, answer.read().decode()
        except OSError as error:
            return None, str(error)
        finally:
            client.close()

    def passes(self, use):
        assert self.process.poll() is None, self.log()
        match self.spec.probes[use]:
            case ["wardmq", *args]:
                return self.exec(*args).returncode == 0
            case (port, path):
                return self.get(port, path)[0] == 200

    def wait_until(self, use):
        eventually(lambda: self.passes(use))
        return self

    def channel(self):
        trust = self.site.trust()
        trust.check_hostname = True
        login = pika.PlainCredentials("admin", self.site.secret("admin-password"))
        port, tls = self.site.ports[self.spec.ports[0]], pika.SSLOptions(trust, self.spec.host)
        parameters = pika.ConnectionParameters(self.address, port, credentials=login, ssl_options=tls)
        channel = pika.BlockingConnection(parameters).channel()
        channel.confirm_delivery()
        return channel

    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    def warnings(self):
        return [line["message"] for line in map(json.loads, self.log().splitlines()) if line["level"] != "INFO"]


class Site:
    """`file` is a path under scripts/deploy."""

    def __init__(self, file):
        # Not pytest's folder, which no other user may enter.
        self.folder = Path(tempfile.mkdtemp())
        self.folder.chmod(0o755)
        self.secrets = self.folder / "secrets"
        subprocess.run([DEPLOY / "make-secrets", self.secrets], check=True, capture_output=True)
        self.ports = {port: free_port() for port in (5671, 15671, 25672)}
        self.addresses = (f"127.0.1.{number}" for number in range(1, 255))
        for name, text in {"binary": "", "hosts": "", "nsswitch.conf": "hosts: files\n"}.items():
            (self.folder / name).write_text(text)
        kind, name = file.split("/")
        specs = {"compose": from_compose, "kubernetes": from_kubernetes}[kind](name, self.secrets)
        self.containers = [Container(self, spec) for spec in specs]

    def secret(self, name):
        return (self.secrets / name).read_text().strip()

    def trust(self):
        context = ssl.create_default_context(cafile=self.secrets / "ca.crt")
        context.check_hostname = False
        return context

    def publish_names(self):
        lines = [f"{each.address:16}{each.spec.host}\n" for each in self.containers]
        # In place and at one length, since a member may be reading it.
        with (self.folder / "hosts").open("r+") as hosts:
            hosts.write("".join(lines))

    def start(self):
        for container in self.containers:
            container.start()
        self.publish_names()
        return [container.wait_until("ready") for container in self.containers]

    def close(self):
        for container in self.containers:
            if container.process:
                container.process.kill()
                container.process.wait()
            print(container.spec.name, container.log()[-3000:])
        shutil.rmtree(self.folder)
