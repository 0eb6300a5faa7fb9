"""MIT's KDC on loopback, and clients of it. All that they read and write is in one folder."""

import os
import socket
import subprocess
from pathlib import Path

from harness import PATIENCE, ROOT, eventually, free_port

HERE = Path(__file__).parent
UNPACKED = ROOT / "target/kdc"
HOME, PARTNER = "EXAMPLE.TEST", "PARTNER.TEST"
CLIENTS = {
    "mit": ["/usr/bin/python3", "-B", HERE / "clients/mit.py"],
    "java": ["java", "-XX:-UsePerfData", HERE / "clients/Jdk.java"],
}


class Kdc:
    """It serves two realms. PARTNER's users can get tickets for HOME's services."""

    def __init__(self, folder):
        self.folder, self.port, self.processes = folder, free_port(), []
        libraries = next(UNPACKED.glob("usr/lib/*/krb5")).parent
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(("KRB5", "PYTHON"))} | {
            "KRB5_CONFIG": str(folder / "krb5.conf"),
            "KRB5_KDC_PROFILE": str(folder / "kdc.conf"),
            "KRB5RCACHEDIR": str(folder),
            "LD_LIBRARY_PATH": ":".join(map(str, [libraries, *UNPACKED.glob("lib/*")])),
            "PYTHONPATH": str(UNPACKED / "usr/lib/python3/dist-packages"),
        }
        address = f"127.0.0.1:{self.port}"
        (folder / "krb5.conf").write_text(
            f"[libdefaults]\ndefault_realm = {HOME}\nudp_preference_limit = 1\nrdns = false\ndns_lookup_kdc = false\n"
            'dns_lookup_realm = false\ndns_canonicalize_hostname = false\nqualify_shortname = ""\n'
            f"[domain_realm]\nlocalhost = {HOME}\n[realms]\n"
            + "".join(f"{realm} = {{\nkdc = {address}\n}}\n" for realm in (HOME, PARTNER))
        )
        (folder / "kdc.conf").write_text(
            f"[kdcdefaults]\nkdc_listen = {address}\nkdc_tcp_listen = {address}\n"
            f"[logging]\ndefault = FILE:{folder}/kdc.log\n"
            f"[dbmodules]\ndb_module_dir = {libraries}/krb5/plugins/kdb\n[realms]\n"
            + "".join(
                f"{realm} = {{\ndatabase_name = {folder}/{realm}\nkey_stash_file = {folder}/{realm}.stash\n}}\n"
                for realm in (HOME, PARTNER)
            )
        )
        for realm in HOME, PARTNER:
            self.run("sbin/kdb5_util", "-r", realm, "-P", "master", "create", "-s")
            self.admin("addprinc", "-pw", "shared", f"krbtgt/{HOME}@{PARTNER}", realm=realm)
            self.admin("addprinc", "-pw", "wonderland", "alice", realm=realm)
        self.admin("addprinc", "-pw", "wonderland", "alice/admin")

    def start(self):
        command = [UNPACKED / "usr/sbin/krb5kdc", "-n", "-r", HOME, "-r", PARTNER]
        self.processes.append(subprocess.Popen(command, env=self.env))
        eventually(self.listens)

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def close(self):
        for process in self.processes:
            with process:
                process.kill()

    def run(self, program, *args, stdin=""):
        command = [UNPACKED / "usr" / program, *args]
        done = subprocess.run(command, env=self.env, input=stdin, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr

    def admin(self, *args, realm=HOME):
        self.run("sbin/kadmin.local", "-r", realm, "-p", "admin", *args)

    def keytab(self, name, *services, types="aes256-cts"):
        """Gives these services new keys, and adds those to the keytab `name`."""
        for service in services:
            principal = f"{service}/localhost"
            if not (self.folder / f"{service}.made").exists():
                self.admin("addprinc", "-randkey", principal)
                (self.folder / f"{service}.made").touch()
            self.admin("ktadd", "-k", self.folder / name, "-e", f"{types}:normal", principal)
        return self.folder / name

    def client(self, principal="alice", *, service="amqp", lifetime="1h", library="mit", flags=()):
        """A function from each challenge to its response. The first challenge is empty."""
        cache = self.folder / f"cache{len(self.processes)}"
        self.run("bin/kinit", "-c", cache, "-l", lifetime, principal, stdin="wonderland\n")
        command, env = [*CLIENTS[library], service, *flags], self.env | {"KRB5CCNAME": f"FILE:{cache}"}
        process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.processes.append(process)

        def answer(challenge):
            print(challenge.hex(), file=process.stdin, flush=True)
            line = process.stdout.readline()
            assert line, "the client has failed"
            return bytes.fromhex(line)

        return answer
