"""The functions that run a plan: one task of one stage, and many steps on one thread."""

from collections.abc import Collection

from typednn.core.freeze import ALIGNMENT
from typednn.engines.native.emit.nest import define_kernel
from typednn.engines.native.emit.numpy_calls import call_numpy
from typednn.engines.native.emit.status import NO_FAILURE, Status
from typednn.engines.native.emit.text import Function, Module, Operand
from typednn.engines.native.plan.kernel import (
    COUNTER,
    STATUS,
    TASK,
    TURN,
    Access,
    Kernel,
    Loop,
    Statement,
    Variable,
)
from typednn.engines.native.plan.planner import Plan
from typednn.engines.native.target import Target

HEADER_BYTES = 2 * ALIGNMENT  # of the arena, for the status


def arena_bytes(plan: Plan) -> int:
    return HEADER_BYTES + plan.arena.shared_bytes + plan.tasks * plan.arena.private_bytes


def emit_plan(plan: Plan, streamed: Collection[int], target: Target, share_out: int) -> Module:
    """A module whose `run(table, arena, steps, helpers)` returns the number of any failed check.

    `table` has a pointer for each slot on even steps, then one for each on odd steps. Those of the
    `streamed` slots move on to the next batch at each step. `share_out` is the address of the
    function that runs tasks on several threads.
    """
    module = Module(target)
    task = Function(module, "ptr %tables, ptr %arena, i64 %step, i64 %stage, i64 %task")
    for number, stage in enumerate(plan.stages):
        with task.when(task.integer("icmp eq", "%stage", number)):
            writer = _Writer(task, plan, streamed)
            for job in stage:
                if job.task is None or plan.tasks == 1:
                    writer.run([job.statement])
                else:
                    with task.when(task.integer("icmp eq", "%task", job.task)):
                        writer.run([job.statement])
    task.effect("ret void")
    name = module.define(task)

    run = Function(module, "ptr %tables, ptr %arena, i64 %steps, i64 %helpers", "i64")
    run.set_word("%arena", Status.CHECK, NO_FAILURE)
    run.set_word("%arena", Status.LOCK, 0)

    def one_step(step: Operand) -> None:
        with run.when(run.integer("icmp eq", run.word("%arena", Status.CHECK), NO_FAILURE)):
            run.effect(f"call void @{name}(ptr %tables, ptr %arena, i64 {step}, i64 0, i64 0)")

    if plan.tasks == 1:
        run.repeat("%steps", one_step)
    else:
        counts = f"i64 %steps, i64 {len(plan.stages)}, i64 {plan.tasks}, i64 %helpers"
        arguments = f"ptr @{name}, ptr %tables, ptr %arena, {counts}"
        run.effect(f"call void inttoptr (i64 {share_out} to ptr)({arguments})")
    run.effect(f"ret i64 {run.word('%arena', Status.CHECK)}")
    module.define(run, "run")
    return module


class _Writer:
    def __init__(self, function: Function, plan: Plan, streamed: Collection[int]) -> None:
        self.function, self.plan, self.streamed = function, plan, streamed
        self.counters: dict[Variable, Operand] = {TASK: "%task"}
        self.table = function.offset(
            "%tables", function.integer("and", "%step", 1), 8 * len(plan.buffers)
        )
        self.private = function.offset("%arena", "%task", plan.arena.private_bytes)

    def run(self, statements: list[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Kernel):
                self._call(statement, list(map(self._pointer, statement.accesses)))
            elif statement.only_if:
                pointer = self._pointer(Access(statement.only_if, 0, ()))
                is_true = self.function.value(
                    f"icmp ne i8 {self.function.word(pointer, 0, 'i8')}, 0"
                )
                with self.function.when(is_true, rarely=True):
                    self.run(statement.body)
            elif statement.shared and self.plan.tasks > 1:
                self._share(statement)
            else:
                self._iterate(statement, 0, statement.count)
                self._turn(statement, statement.tail, statement.count, 0)

    def _call(self, kernel: Kernel, pointers: list[str]) -> None:
        if kernel.in_numpy:
            call_numpy(self.function, kernel.in_numpy, pointers)
        else:
            name = define_kernel(self.function.module, kernel)
            self.function.effect(f"call void @{name}({', '.join(f'ptr {x}' for x in pointers)})")

    def _iterate(self, loop: Loop, start: Operand, stop: Operand) -> None:
        self.function.repeat(stop, lambda index: self._turn(loop, loop.body, index, start), start)

    def _turn(self, loop: Loop, part: list[Statement], index: Operand, start: Operand) -> None:
        self.counters[loop.variable] = index
        if loop.shared:
            self.counters[TURN] = self.function.integer("sub", index, start)
        self.run(part)

    def _share(self, loop: Loop) -> None:
        function, turns = self.function, loop.count + bool(loop.tail)
        tasks = min(self.plan.tasks, turns)
        with function.when(function.integer("icmp ult", "%task", tasks)):
            start, stop = (
                function.integer("udiv", function.integer("mul", task, turns), tasks)
                for task in ("%task", function.integer("add", "%task", 1))
            )
            self._iterate(
                loop,
                start,
                function.call(
                    "i64", "llvm.umin.i64", f"i64 {stop}", f"i64 {loop.count}", pure=True
                ),
            )
            if loop.tail:
                with function.when(function.integer("icmp eq", "%task", tasks - 1)):
                    self._turn(loop, loop.tail, loop.count, start)

    def _pointer(self, access: Access) -> str:
        function, buffer, arena = self.function, access.buffer, self.plan.arena
        if buffer is COUNTER or buffer is STATUS:
            pointer = "null" if buffer is COUNTER else "%arena"
        elif buffer.slot is not None:
            pointer = function.word(self.table, buffer.slot, "ptr")
            pointer = function.offset(
                pointer, "%step", buffer.nbytes * (buffer.slot in self.streamed)
            )
        elif buffer.data is not None:
            pointer = f"inttoptr (i64 {buffer.data.ctypes.data} to ptr)"
        elif buffer in arena.shared:
            pointer = function.offset("%arena", HEADER_BYTES + arena.shared[buffer])
        else:
            pointer = function.offset(
                self.private, HEADER_BYTES + arena.shared_bytes + arena.private[buffer]
            )
        for variable, stride in access.moves:
            pointer = function.offset(
                pointer, self.counters[variable], stride * buffer.dtype.itemsize
            )
        return function.offset(pointer, access.offset, buffer.dtype.itemsize)
