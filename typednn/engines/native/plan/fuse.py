"""Moving element-wise kernels into the kernels that produce their inputs, and dropping the stores
that nobody reads afterwards."""

import dataclasses
import math
from collections.abc import Iterable

from typednn.core.annotations import Shape
from typednn.engines.native.plan.kernel import (
    COUNTER,
    STATUS,
    Access,
    Buffer,
    Kernel,
    Loop,
    Statement,
    Store,
    lanes_for,
    rewrite,
)

_MOST_TERMS, _MOST_ACCESSES = 250, 48

Needs = dict[Statement, set[Statement]]


def dependencies(statements: Iterable[Statement]) -> Needs:
    """What must run before each statement. Two that only write a buffer write different parts."""
    writers: dict[Buffer, list[Statement]] = {}
    readers: dict[Buffer, list[Statement]] = {}
    needs: Needs = {}
    for statement in statements:
        reads, writes = statement.reads, statement.writes
        needs[statement] = {other for buffer in reads for other in writers.get(buffer, ())}
        needs[statement] |= {other for buffer in writes for other in readers.get(buffer, ())}
        # But a scatter overwrites its base, and a scan its first carry, which it need not read.
        if statement.in_order if isinstance(statement, Kernel) else not statement.shared:
            needs[statement] |= {other for buffer in writes for other in writers.get(buffer, ())}
        for buffers, users in ((reads, readers), (writes, writers)):
            for buffer in buffers:
                users.setdefault(buffer, []).append(statement)
    return needs


def fuse(statements: list[Statement], vector_bytes: int) -> list[Statement]:
    statements = [
        s.mapped(lambda inner: fuse(inner, vector_bytes)) if isinstance(s, Loop) else s
        for s in statements
    ]
    original = dependencies(statements)
    place = {statement: index for index, statement in enumerate(statements)}
    needs: Needs = {}
    became: dict[Statement, Statement] = {}

    def latest(statement: Statement) -> Statement:
        while statement in became:
            statement = became[statement]
        return statement

    def needs_of(statement: Statement) -> list[Statement]:
        return sorted(
            {latest(other) for other in needs[statement]} - {statement}, key=place.__getitem__
        )

    def leads_to(producer: Statement, consumer: Statement) -> bool:
        """Whether something else must run between the two."""
        pending = [other for other in needs_of(consumer) if other is not producer]
        seen = set(pending)
        while pending and producer not in seen:
            found = set(map(latest, needs[pending.pop()])) - seen
            seen |= found
            pending += found
        return producer in seen

    for statement in statements:
        needs[statement] = original[statement]
        candidates = needs_of(statement)
        while candidates:
            producer = candidates.pop()
            both = _fused(producer, statement, vector_bytes)
            if both is not None and not leads_to(producer, statement):
                became[producer] = became[statement] = both
                needs[both], place[both] = needs[producer] | needs[statement], place[producer]
                statement, candidates = both, needs_of(both)

    ordered: dict[Statement, None] = {}
    pending = [latest(statement) for statement in reversed(statements)]
    while pending:
        if first := [other for other in needs_of(pending[-1]) if other not in ordered]:
            pending += reversed(first)
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def _fused(producer: Statement, consumer: Statement, vector_bytes: int) -> Kernel | None:
    if not (isinstance(producer, Kernel) and isinstance(consumer, Kernel)):
        return None
    if (
        consumer.reduction
        or any(kernel.transposes or kernel.in_order for kernel in (producer, consumer))
        or consumer.writes & producer.reads
        or len(producer.epilogue) + len(consumer.epilogue) > _MOST_TERMS
    ):
        return None
    pairs = [
        (store.access, access)
        for store in producer.stores
        for access in consumer.loads
        if (access.buffer, access.offset) == (store.access.buffer, store.access.offset)
    ]
    if not pairs or (aligned := _aligned(producer, consumer, *pairs[0])) is None:
        return None
    first, second = aligned
    produced = {_normal(store.access, first.shape): store.value for store in first.stores}
    wanted = [a for a in second.accesses if a.buffer in first.writes and a.buffer is not STATUS]
    plain = set(second.loads) - {a.lookup.source for a in second.accesses if a.lookup}
    written = {store.access for store in second.stores} - set(second.loads)
    if not all(
        a in written or (a in plain and _normal(a, first.shape) in produced) for a in wanted
    ):
        return None
    values = rewrite(
        [store.value for store in second.stores],
        lambda expr: produced.get(_normal(expr.value, first.shape), expr),
    )
    stores = first.stores + tuple(Store(s.access, value) for s, value in zip(second.stores, values))
    both = dataclasses.replace(first, stores=stores).merged()
    is_as_quick = _lane_use(both, vector_bytes) >= 0.7 * _lane_use(producer, vector_bytes)
    is_as_quick &= _strided(both) <= _strided(producer) + _strided(consumer)
    return both if is_as_quick and len(both.accesses) <= _MOST_ACCESSES else None


def _normal(access: Access, shape: Shape) -> Access:
    return access.with_strides(stride * (n > 1) for stride, n in zip(access.strides, shape))


def _lane_use(kernel: Kernel, vector_bytes: int) -> float:
    lanes, extent = lanes_for(kernel.epilogue, vector_bytes), kernel.shape[kernel.rank - 1]
    return extent / (lanes * math.ceil(extent / lanes))


def _strided(kernel: Kernel) -> int:
    if kernel.shape[kernel.rank - 1] == 1:
        return 0
    memory = [access for access in kernel.accesses if access.buffer is not COUNTER]
    return sum(access.strides[kernel.rank - 1] not in (0, 1) for access in memory)


def _aligned(
    producer: Kernel, consumer: Kernel, store: Access, read: Access
) -> tuple[Kernel, Kernel] | None:
    """Both over one set of axes, on which `read` is `store`, if they visit the same elements."""
    ours, theirs = (
        sorted((access.strides[axis], axis, 1, n) for axis, n in enumerate(shape) if n > 1)
        for access, shape in ((store, producer.shape[: producer.rank]), (read, consumer.shape))
    )
    pieces = []  # each new axis: its extent, and the old axis and step that it stands for in each
    while ours and theirs:
        (stride, axis, step, n), (their_stride, their_axis, their_step, m) = ours[0], theirs[0]
        extent = min(n, m)
        if stride != their_stride or max(n, m) % extent:
            return None
        pieces.append((axis, -step, extent, their_axis, their_step))
        ours[:1] = [(stride * extent, axis, step * extent, n // extent)] * (n > extent)
        theirs[:1] = [(stride * extent, their_axis, their_step * extent, m // extent)] * (
            m > extent
        )
    if ours or theirs:
        return None
    pieces = sorted(pieces) or [(0, 0, 1, 0, 0)]
    reduced = producer.shape[producer.rank :]
    axes = {"shape": tuple(piece[2] for piece in pieces) + reduced, "rank": len(pieces)}

    def in_producer(access: Access) -> Access:
        kept = tuple(access.strides[axis] * -step for axis, step, *_ in pieces)
        return access.with_strides(kept + access.strides[producer.rank :])

    def in_consumer(access: Access) -> Access:
        kept = tuple(access.strides[axis] * step for *_, axis, step in pieces)
        return access.with_strides(kept + (0,) * len(reduced))

    return producer.mapped(in_producer, **axes), consumer.mapped(in_consumer, **axes)


def drop_unread(statements: list[Statement]) -> list[Statement]:
    def pruned(block: list[Statement]) -> list[Statement]:
        kept: list[Statement] = []
        for statement in block:
            if isinstance(statement, Loop):
                kept.append(statement.mapped(pruned))
            elif not statement.writes & unread:
                kept.append(statement)
            elif stores := tuple(s for s in statement.stores if s.access.buffer not in unread):
                kept.append(dataclasses.replace(statement, stores=stores).merged())
        return kept

    while True:
        read = {buffer for statement in statements for buffer in statement.reads}
        unread = {b for statement in statements for b in statement.writes if b.is_temporary} - read
        if not unread:
            return statements
        statements = pruned(statements)
