"""A real OpenLDAP server on loopback, with a small directory."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from editor import Editor

from harness import ROOT, free_port

UNPACKED = ROOT / "target" / "slapd"
SUFFIX = "dc=example,dc=org"
PEOPLE = f"ou=people,{SUFFIX}"
GROUPS = f"ou=groups,{SUFFIX}"
SEARCHER = f"cn=wardmq,{SUFFIX}"
SEARCHER_PASSWORD = "searcher-s3cret"
MANAGER, MANAGER_PASSWORD = f"cn=manager,{SUFFIX}", "manager-s3cret"
WRONG_PASSWORDS_TO_LOCK = 3
# Name and mail address. The second name is all filter syntax, and the last two share an address.
USERS = {"alice": "alice", "o(neil)*": "oneil", "bob": "shared", "carol": "shared"}
DEVELOPERS = ["alice", "o(neil)*"]


def password_of(name: str) -> str:
    return f"{name}-ldap-s3cret"


def _entries() -> str:
    entries = [
        f"dn: {SUFFIX}\nobjectClass: dcObject\nobjectClass: organization\no: Example\ndc: example",
        f"dn: {PEOPLE}\nobjectClass: organizationalUnit\nou: people",
        f"dn: {GROUPS}\nobjectClass: organizationalUnit\nou: groups",
        f"dn: {SEARCHER}\nobjectClass: person\ncn: wardmq\nsn: -\nuserPassword: {SEARCHER_PASSWORD}",
        f"dn: cn=policy,{SUFFIX}\nobjectClass: device\nobjectClass: pwdPolicy\ncn: policy\npwdAttribute: 2.5.4.35\n"
        f"pwdLockout: TRUE\npwdMaxFailure: {WRONG_PASSWORDS_TO_LOCK}\npwdMustChange: TRUE",
    ]
    for name, mailbox in USERS.items():
        team = "developers" if name in DEVELOPERS else "admins"
        entries.append(
            f"dn: uid={name},{PEOPLE}\nobjectClass: inetOrgPerson\nuid: {name}\ncn: -\nsn: -\n"
            f"mail: {mailbox}@example.org\nuserPassword: {password_of(name)}\nmemberOf: cn={team},{GROUPS}"
        )
    for group, members in [("developers", DEVELOPERS), ("admins", ["bob", "carol"])]:
        lines = "\n".join(f"member: uid={name},{PEOPLE}" for name in members)
        entries.append(f"dn: cn={group},{GROUPS}\nobjectClass: groupOfNames\ncn: {group}\n{lines}")
    return "\n\n".join(entries) + "\n"


def _first_folder(root: Path, *candidates: str) -> Path:
    return next(root / candidate for candidate in candidates if (root / candidate).is_dir())


class Slapd:
    """Serves ldap:// (with StartTLS) on `port` and ldaps:// on `tls_port`. Only the searcher may read entries."""

    def __init__(self, folder: Path, certificate: Path, key: Path, paged_limit: str = "unlimited") -> None:
        installed = shutil.which("slapd", path=f"{os.environ['PATH']}:/usr/sbin")
        program, root = (installed, Path("/")) if installed else (str(UNPACKED / "usr/sbin/slapd"), UNPACKED)
        if not Path(program).exists():
            raise RuntimeError("slapd is missing: run scripts/install-slapd")
        schemas = _first_folder(root, "etc/ldap/schema", "etc/openldap/schema")
        modules = _first_folder(root, "usr/lib/ldap", "usr/lib64/openldap", "usr/lib/openldap")
        wanted = ["back_mdb", "memberof", "ppolicy"]
        load = "\n".join(f"moduleload {name}" for name in wanted if any(modules.glob(f"{name}.*")))
        (folder / "db").mkdir(parents=True)
        (folder / "entries.ldif").write_text(_entries())
        # With bind_anon_dn a bind with an empty password succeeds, as it does on Active Directory.
        (folder / "slapd.conf").write_text(f"""
include {schemas}/core.schema
include {schemas}/cosine.schema
include {schemas}/inetorgperson.schema
include {schemas}/nis.schema
modulepath {modules}
{load}
allow bind_anon_dn
TLSCertificateFile {certificate}
TLSCertificateKeyFile {key}
database mdb
suffix "{SUFFIX}"
directory {folder}/db
maxsize 268435456
dbnosync
index objectClass,uid,member eq
rootdn "{MANAGER}"
rootpw {MANAGER_PASSWORD}
limits users size.prtotal={paged_limit}
overlay memberof
overlay ppolicy
ppolicy_default "cn=policy,{SUFFIX}"
access to attrs=employeeType by * none
access to attrs=userPassword by anonymous auth
access to * by dn.exact="{SEARCHER}" read by anonymous auth
""")
        environment = {**os.environ, "LD_LIBRARY_PATH": ":".join(map(str, UNPACKED.glob("usr/lib/*-linux-*")))}
        configuration = ["-f", str(folder / "slapd.conf")]
        add = [program, "-T", "add", *configuration, "-l", str(folder / "entries.ldif")]
        subprocess.run(add, env=environment, check=True)
        self.port, self.tls_port = free_port(), free_port()
        urls = f"ldap://127.0.0.1:{self.port} ldaps://127.0.0.1:{self.tls_port}"
        self.url, self._log = f"ldap://127.0.0.1:{self.port}", folder / "slapd.log"
        self._command, self._environment = [program, *configuration, "-h", urls, "-d", "stats"], environment
        self.start()

    def start(self) -> None:
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, env=self._environment, stderr=log)
        self._wait_until_listening()
        self.editor = Editor(self.url, MANAGER, MANAGER_PASSWORD)

    def options(self, **changes: Any) -> dict[str, Any]:
        """Of an ldap module whose file `searcher` holds that password. None leaves an option out."""
        usual = {"realm": "corp", "url": self.url, "bind_dn": SEARCHER, "bind_password_file": "searcher"}
        options = usual | {"user_base": PEOPLE, "group_base": GROUPS} | changes
        return {key: value for key, value in options.items() if value is not None}

    def add_user(self, name: str, **attributes: Any) -> str:
        """Returns the DN."""
        attributes |= {"cn": "-", "sn": "-", "userPassword": password_of(name)}
        return self.editor.add(f"uid={name},{PEOPLE}", ["inetOrgPerson", "shadowAccount"], **attributes)

    def add_group(self, name: str, *members: str, under: str = GROUPS) -> str:
        """Returns the DN. A group cannot be empty, so the manager is in each."""
        return self.editor.add(f"cn={name},{under}", "groupOfNames", member=[MANAGER, *members])

    @contextmanager
    def hanging(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(self._process.pid, os.WUNTRACED)
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def _wait_until_listening(self) -> None:
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline and self._process.poll() is None:
            try:
                socket.create_connection(("127.0.0.1", self.tls_port)).close()
                return
            except ConnectionRefusedError:
                time.sleep(0.02)
        self.stop()
        raise RuntimeError(f"slapd did not start:\n{self.log()}")

    def log(self) -> str:
        """Every connection and operation so far."""
        return self._log.read_text()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
