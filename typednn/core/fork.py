"""Keeping a fork from copying a lock that another thread holds, which no child could release."""

import os
import threading
from typing import Any

# Held while a module loads late, and while LLVM or beartype works.
no_fork = threading.RLock()

# Those of libraries, added under `no_fork`. A fork takes them after it, as every other holder does.
other_locks: list[Any] = []


def _acquire() -> None:
    no_fork.acquire()
    for lock in other_locks:
        lock.acquire()


def _release() -> None:
    for lock in [*other_locks, no_fork]:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
