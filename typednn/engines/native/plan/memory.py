"""Where each temporary lives, and which results may overwrite the arguments that they replace."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from typednn.core.freeze import ALIGNMENT
from typednn.engines.native.plan.kernel import Buffer, Kernel, Statement, kernels, loads_in
from typednn.engines.native.plan.schedule import Stage


class Arena(NamedTuple):
    """One block of memory: a shared part, then a private part for each task."""

    shared: dict[Buffer, int]
    private: dict[Buffer, int]
    shared_bytes: int
    private_bytes: int


def lay_out(stages: list[Stage], tasks: int) -> Arena:
    during: dict[Buffer, list[int]] = {}  # the first and last kernel that need it
    in_stages: dict[Buffer, list[int]] = {}
    users = defaultdict(set)
    copied = set()
    loops: list[tuple[int, int]] = []
    clock = 0

    def visit(statements: list[Statement]) -> Iterator[Buffer]:
        nonlocal clock
        for statement in statements:
            if isinstance(statement, Kernel):
                clock += 1
                for access in statement.accesses:
                    if access.buffer.is_temporary:
                        during.setdefault(access.buffer, [clock, clock])[1] = clock
                        yield access.buffer
            else:
                if statement.only_if:
                    during[statement.only_if][1] = clock
                    yield statement.only_if
                start = clock + 1
                yield from visit(statement.body)
                loops.append((start, clock))
                yield from visit(statement.tail)

    for level, stage in enumerate(stages):
        for job in stage:
            for buffer in visit([job.statement]):
                users[buffer].add(job)
                in_stages.setdefault(buffer, [level, level])[1] = level
            copied |= job.statement.writes if job.is_repeated else set()
    for start, end in loops:  # what enters or leaves a loop lives through all of it
        for span in during.values():
            if span[0] <= end and span[1] >= start and (span[0] < start or span[1] > end):
                span[:] = min(span[0], start), max(span[1], end)

    is_private = {b: tasks == 1 or b in copied or len(users[b]) == 1 for b in during}
    shared, shared_bytes = _first_fit({b: in_stages[b] for b in during if not is_private[b]})
    private, private_bytes = _first_fit({b: during[b] for b in during if is_private[b]})
    return Arena(shared, private, shared_bytes, private_bytes)


def _first_fit(spans: dict[Buffer, list[int]]) -> tuple[dict[Buffer, int], int]:
    """Offsets at which buffers that are alive together do not overlap, and the total size."""
    offsets: dict[Buffer, int] = {}
    alive: list[tuple[int, int, int]] = []
    total = 0
    for buffer, (first, last) in sorted(spans.items(), key=lambda item: item[1][0]):
        alive = sorted(block for block in alive if block[2] >= first)
        # One line more than is needed keeps large buffers off the same cache sets.
        size = (buffer.nbytes // ALIGNMENT + 1) * ALIGNMENT
        offset = 0
        for start, end, _ in alive:
            if start - offset >= size:
                break
            offset = end
        offsets[buffer] = offset
        alive.append((offset, offset + size, last))
        total = max(total, offset + size)
    return offsets, total


def overwritable(stages: list[Stage], pairs: list[tuple[Buffer, Buffer]], tasks: int) -> list[bool]:
    """For each (old, new), whether nothing reads an element of `old` after `new` replaces it."""
    readers: dict[Buffer, list[tuple[int, Kernel]]] = defaultdict(list)
    writers: dict[Buffer, list[tuple[int, Kernel]]] = defaultdict(list)
    for level, stage in enumerate(stages):
        for index, job in enumerate(stage):
            time = index if tasks == 1 else level
            for kernel in kernels([job.statement]):
                for buffers, users in ((kernel.reads, readers), (kernel.writes, writers)):
                    for buffer in buffers:
                        users[buffer].append((time, kernel))

    def is_safe(old: Buffer, new: Buffer) -> bool:
        first = min((time for time, _ in writers[new]), default=0)
        return all(
            time < first or _replaces(kernel, old, new) for time, kernel in readers[old]
        ) and (len({time for time, _ in writers[new]}) <= 1)

    return [is_safe(old, new) for old, new in pairs]


def _replaces(kernel: Kernel, old: Buffer, new: Buffer) -> bool:
    """Whether `kernel` reads each element of `old` only to write the same element of `new`."""
    written = {store.access for store in kernel.stores if store.access.buffer is new}
    read = {access._replace(buffer=new) for access in kernel.accesses if access.buffer is old}
    in_sum = any(part.buffer is old for access in loads_in(kernel.body) for part in access.parts())
    return len(written) == 1 and read == written and not in_sum
