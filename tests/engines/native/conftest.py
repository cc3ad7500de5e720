import dataclasses

import pytest

from typednn.engines import cores
from typednn.engines.native import target

HOST = target.host()


def _x86(cpu, features):
    needed = set(features.split(",")) <= set(HOST.features.split(","))
    machine = dataclasses.replace(HOST, cpu=cpu, features=features)
    skip = pytest.mark.skipif(not needed, reason=f"this processor cannot run {features}")
    return pytest.param((machine, 1), id=features.split(",")[-1][1:], marks=skip)


# With next to no cache and free barriers, tiny graphs take the paths that large ones do.
CRAMPED = dataclasses.replace(HOST, cache_bytes=256, meeting_cycles=1)
MACHINES = [
    pytest.param((HOST, 2), id="host"),
    pytest.param((CRAMPED, 1), id="chunks"),
    pytest.param((CRAMPED, 3), id="threads"),
    _x86("x86-64-v3", "+avx,+fma,+avx2"),
    _x86("x86-64", "+sse2"),
]


@pytest.fixture(params=MACHINES)
def machine(request, monkeypatch, fresh_caches):
    """Compile as for another processor, or another number of cores."""
    description, threads = request.param
    monkeypatch.setattr(target, "host", lambda: description)
    monkeypatch.setattr(cores, "thread_limit", lambda: threads)
