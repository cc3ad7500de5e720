"""What this process may use: how many cores, and whether code of its own making."""

import ctypes
import math
import mmap
import os
import sys
from pathlib import Path


def thread_limit() -> int:
    """The cores that this process may use: by affinity, CPU quota and `OMP_NUM_THREADS`."""
    limits = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdigit() and int(requested):
        limits.append(int(requested))
    return min(limits + cpu_quotas())


def cpu_quotas(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> list[int]:
    """The quota, in whole cores, of each control group that holds this process."""
    groups = {Path("/")}
    for line in system_file(membership).splitlines():
        group = Path(line.split(":", 2)[-1])
        groups |= {group, *group.parents}
    quotas = []
    for group in groups:
        version_1 = f"{root}/cpu{group}/cpu.cfs"
        words = system_file(f"{root}{group}/cpu.max").split() or [
            system_file(f"{version_1}_quota_us"),
            system_file(f"{version_1}_period_us"),
        ]
        if all(word.isdigit() for word in words):
            quotas.append(max(1, math.floor(int(words[0]) / int(words[1]))))
    return quotas


def may_run_new_code() -> bool:
    """A hardened service may not, and LLVM would find that out only by crashing."""
    if sys.platform == "win32":
        return True
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        access = mmap.PROT_READ | mmap.PROT_EXEC
        return not ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(mmap.PAGESIZE), access)


def system_file(path: str) -> str:
    """Its text, or none on a system that lacks it."""
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
