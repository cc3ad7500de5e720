"""How many cores this process may use."""

import math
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


def system_file(path: str) -> str:
    """Its text, or none on a system that lacks it."""
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
