"""Sharing statements out among tasks, in stages with a barrier after each."""

import math
from collections import defaultdict
from typing import NamedTuple

from typednn.engines.native.plan.fuse import dependencies
from typednn.engines.native.plan.kernel import STATUS, Kernel, Loop, Statement, Variable, lanes_for
from typednn.engines.native.plan.tiles import estimate
from typednn.engines.native.target import Target


class Job(NamedTuple):
    """A statement, run by one task or else by each. Tasks that run a shared loop split it up."""

    statement: Statement
    task: int | None = None

    @property
    def is_repeated(self) -> bool:
        """Whether each task makes a copy of the result for itself."""
        return self.task is None and not (
            isinstance(self.statement, Loop) and self.statement.shared
        )


Stage = list[Job]


def schedule(statements: list[Statement], tasks: int, target: Target) -> list[Stage]:
    if tasks == 1:
        return [[Job(statement, 0) for statement in statements]]
    needs = dependencies(statements)
    repeated = _worth_repeating(statements, target)
    stages: defaultdict[int, Stage] = defaultdict(list)
    loads: defaultdict[int, list[float]] = defaultdict(lambda: [0.0] * tasks)
    placed: dict[Statement, tuple[int, Job]] = {}
    for statement in statements:
        before = [placed[other] for other in needs[statement]]
        if statement in repeated:
            job = Job(statement)
        elif (shared := _shared(statement, tasks, target)) is not None:
            job = Job(shared)
        else:
            job = Job(statement, 0)
        latest = max((level for level, _ in before), default=0)
        owners = {
            other.task for level, other in before if level == latest and not other.is_repeated
        }
        # A job can follow others without a barrier only if one task runs them all.
        follows = job.task is not None and len(owners) == 1 and None not in owners
        level = latest + (bool(owners) and not follows)
        if job.task is not None:
            task = owners.pop() if follows else loads[level].index(min(loads[level]))
            job = Job(statement, task)
            loads[level][task or 0] += estimate(statement, target)
        placed[statement] = level, job
        stages[level].append(job)
    return [stages[level] for level in sorted(stages)]


def _worth_repeating(statements: list[Statement], target: Target) -> set[Statement]:
    """Cheap statements whose results are needed by tasks that run in parallel."""
    writers = defaultdict(list)
    for statement in statements:
        for buffer in statement.writes:
            writers[buffer].append(statement)
    return {
        statement
        for statement in statements
        if isinstance(statement, Kernel)
        and estimate(statement, target) < 6 * target.meeting_cycles
        and all(b.is_temporary and len(writers[b]) == 1 for b in statement.writes - {STATUS})
    }


def _shared(statement: Statement, tasks: int, target: Target) -> Loop | None:
    """`statement` as a loop that the tasks split up, if it is or can be one."""
    if isinstance(statement, Loop):
        return statement if statement.shared else None
    if statement.in_order or estimate(statement, target) < target.meeting_cycles:
        return None
    lanes = lanes_for(statement.body or statement.epilogue, target.vector_bytes)

    def size_of_part(axis: int) -> int:
        unit = lanes if axis >= statement.rank - 1 - statement.transposes else 1
        return unit * math.ceil(statement.shape[axis] / (unit * tasks))

    def cost(axis: int) -> float:
        part = statement.part(axis, 0, min(size_of_part(axis), statement.shape[axis]))
        memory = sum(a.footprint(part.shape) * a.buffer.dtype.itemsize for a in part.accesses)
        return (estimate(part, target) + memory / 32) * (1 + 0.01 * axis)

    axis = min(range(statement.rank), key=cost)
    size, variable = size_of_part(axis), Variable(1)
    count, rest = divmod(statement.shape[axis], size)
    if count + bool(rest) < 2:
        return None
    tail: list[Statement] = [statement.part(axis, count * size, rest)] if rest else []
    return Loop(variable, count, [statement.part(axis, 0, size, variable)], tail, shared=True)
