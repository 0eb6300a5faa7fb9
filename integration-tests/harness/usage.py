"""What a process uses, as Linux's /proc tells it, and what it may use."""

import os
import resource
from pathlib import Path


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def peak_resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def cpu_seconds(pid: int) -> float:
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(after_name[11]) + int(after_name[12])) / os.sysconf("SC_CLK_TCK")


def allow_all_descriptors() -> int:
    """Raises the limit on open files, for this process and its children, as far as it goes. Returns it."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


def bytes_read_from_files(pid: int) -> int:
    """Also those that the page cache had. What comes from sockets is not counted."""
    return int(Path(f"/proc/{pid}/io").read_text().split("rchar:")[1].split()[0])
