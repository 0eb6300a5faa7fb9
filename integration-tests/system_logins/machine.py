"""A machine's accounts and PAM configuration, in a folder that only the broker sees as /etc."""

import shlex
import subprocess

from harness import BINARY

UNIX = "auth required pam_unix.so nullok nodelay\naccount required pam_unix.so\n"


def password(user):
    return f"{user}-pass-word"


class Machine:
    def __init__(self, folder):
        self.folder, self.etc = folder, folder / "etc"
        (self.etc / "pam.d").mkdir(parents=True)
        self.write("nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\n")
        self.write("pam.d/other", "auth required pam_permit.so\naccount required pam_permit.so\n")
        self.write("pam.d/wardmq", UNIX)
        self.write("group", "root:x:0:\nusers:x:100:\nstaff:x:50:alice\n")
        self.write("passwd", "root:x:0:0::/:/bin/sh\n")
        self.write("shadow", "")
        for uid, user in enumerate(["alice", "bob"], 1000):
            salted = ["openssl", "passwd", "-6", "-salt", "salt", password(user)]
            self.append("passwd", f"{user}:x:{uid}:100::/:/bin/sh\n")
            self.append("shadow", f"{user}:{subprocess.check_output(salted, text=True).strip()}:19000:0::7:::\n")
        # /run has the sockets of the real machine's log and name services.
        mounts = f'mount --bind {shlex.quote(str(self.etc))} /etc && mount -t tmpfs none /run && exec "$@"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mounts, "sh", str(BINARY)]
        self.binary = self.script("wardmq", f'exec {shlex.join(command)} "$@"')

    def script(self, name, text):
        path = self.folder / name
        path.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{text}\n")
        path.chmod(0o700)
        return path

    def write(self, name, text):
        """In one step, since a re-check may be reading it."""
        (self.etc / "new").write_text(text)
        (self.etc / "new").replace(self.etc / name)

    def append(self, name, text):
        self.write(name, (self.etc / name).read_text() + text)

    def edit(self, name, old, new):
        text = (self.etc / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new, 1))
