"""Samba as a domain controller for corp.example. It serves LDAP alone, on the standard ports."""

import os
import socket
import subprocess
from ipaddress import ip_address

from cryptography import x509
from editor import Editor

from harness import eventually

DOMAIN = "DC=corp,DC=example"
USERS = f"CN=Users,{DOMAIN}"
PASSWORD = "Windows-s3cret-1"
WRONG_PASSWORDS_TO_LOCK = 3
NORMAL_ACCOUNT, DISABLED = 0x200, 0x2


def provision(folder):
    assert os.environ.get("WARDMQ_OWN_NAMESPACES"), "run scripts/test-directory"
    configuration = folder / "etc/smb.conf"
    configuration.parent.mkdir()
    configuration.touch()
    command = "samba-tool domain provision --realm=CORP.EXAMPLE --domain=CORP --host-name=dc --server-role=dc"
    options = [f"--targetdir={folder}", f"--configfile={configuration}", f"--adminpass={PASSWORD}"]
    # The last module keeps file rights in a database, so any file system will do.
    options += ["--option=vfs objects=dfs_samba4 acl_xattr xattr_tdb", "--option=dns forwarder=127.0.0.1"]
    subprocess.run([*command.split(), *options], check=True)


class Controller:
    def __init__(self, folder, address, authority):
        self.folder, self.address, self.url = folder, address, f"ldaps://{address}"
        certificate, key = authority.issue("CN=dc", x509.IPAddress(ip_address(address)))
        key.chmod(0o600)
        settings = {"server services": "ldap", "interfaces": f"{address}/8", "bind interfaces only": "yes"}
        settings |= {"tls certfile": certificate, "tls keyfile": key, "tls cafile": authority.pem}
        settings |= {"private dir": folder / "private", "state directory": folder / "state"}
        settings |= dict.fromkeys(["lock directory", "pid directory", "cache directory"], folder)
        self._command = ["samba", "--interactive", "--model=single", f"--configfile={folder}/etc/smb.conf"]
        self._command += [f"--option={name}={value}" for name, value in settings.items()]
        self.start()

    def start(self):
        # Samba ends when its standard input does.
        self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, start_new_session=True)
        eventually(self._listens)
        self.editor = Editor(self.url, f"CN=Administrator,{USERS}", PASSWORD)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.address, 636)) == 0

    def stop(self):
        self._process.kill()
        self._process.wait()

    def add_user(self, name, **attributes):
        """Returns the DN."""
        attributes |= {"unicodePwd": f'"{PASSWORD}"'.encode("utf-16-le"), "userAccountControl": NORMAL_ACCOUNT}
        return self.editor.add(f"CN={name},{USERS}", "user", sAMAccountName=name, **attributes)

    def add_group(self, name, *members, under=USERS):
        """Returns the DN."""
        return self.editor.add(f"CN={name},{under}", "group", **({"member": members} if members else {}))
