"""A graph as machine code, with the scratch memory and the threads that it runs on."""

import ctypes
import threading
import time
import weakref
from collections import deque
from collections.abc import Hashable
from typing import cast

import numpy as np

from typednn.core.annotations import Array
from typednn.core.collector import without_collecting
from typednn.core.fork import no_fork
from typednn.core.freeze import ALIGNMENT, aligned_empty
from typednn.engines import cores
from typednn.engines.native import target as machine_facts
from typednn.engines.native.addresses import address_of
from typednn.engines.native.emit.stages import arena_bytes, emit_plan
from typednn.engines.native.emit.status import NO_FAILURE, RAISED, Status
from typednn.engines.native.machine import MachineCode
from typednn.engines.native.plan.kernel import kernels
from typednn.engines.native.plan.planner import make_plan
from typednn.engines.native.threads import MOST_THREADS, thread_pool
from typednn.graph.node import Graph
from typednn.graph.simplify import fingerprint

_KEPT_ARENA_BYTES = 256 << 20
_SHORT_STEP_SECONDS, _STEPS_TO_TIME = 200e-6, 16
_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 2)


class _Scratch(threading.local):
    """Nothing stays in an arena between calls, so all the programs of one thread share one."""

    arena = np.empty(0, np.uint8)


scratch = _Scratch()


class Program:
    """The first `state` outputs replace the first inputs from one step to the next. The other
    outputs and the `batched` inputs have an entry for each step."""

    def __init__(self, graph: Graph, batched: list[int], state: int, threads: int) -> None:
        target = machine_facts.host()
        plan = make_plan(graph, batched, state, target, threads)
        inputs, slots = len(graph.inputs), len(plan.buffers)
        streamed = {*batched, *range(inputs + state, slots)}
        self.in_place = plan.in_place
        self.helpers = plan.tasks - 1
        self.seconds = plan.cycles / 2e9  # for one step, roughly
        self.arena_bytes = arena_bytes(plan)
        self._pool = thread_pool() if self.helpers else None
        self._checks = plan.checks
        # The machine code points into these.
        statements = [job.statement for stage in plan.stages for job in stage]
        self._constants = [buffer.data for kernel in kernels(statements) for buffer in kernel.reads]
        self._module = emit_plan(plan, streamed, target, self._pool.share_out if self._pool else 0)
        self.calls_python = bool(self._module.python_objects)
        self._code = MachineCode(self._module)
        self.address = self._code.address("run")
        self._run, self._timed_calls = _RUN(self.address), 0
        # The seconds that a step took in the latest calls with helpers, and without.
        self._timings: list[deque[float]] = [deque(maxlen=2), deque(maxlen=2)]

    def prepare(self, earlier: Array | None = None) -> Array:
        """Start any helpers that are missing, as after a fork, and return the arena to use.

        A very large one lasts only while its caller holds it, and passes it back as `earlier`.
        """
        if self._pool is not None and self._pool.helpers < self.helpers:
            self._pool.hire(self.helpers)
        arena = scratch.arena if earlier is None else earlier
        if len(arena) < self.arena_bytes:
            arena = aligned_empty((self.arena_bytes,), np.dtype(np.uint8))
            if self.arena_bytes <= _KEPT_ARENA_BYTES:
                scratch.arena = arena
        return arena

    def run(self, tables: Array, arena: Array, steps: int) -> None:
        is_timed = self.helpers and steps >= _STEPS_TO_TIME and self.seconds < _SHORT_STEP_SECONDS
        alone = bool(is_timed) and self._is_better_alone()
        start = time.perf_counter()
        check = self._run(address_of(tables), address_of(arena), steps, self.helpers * (not alone))
        if is_timed:
            self._timings[alone].append((time.perf_counter() - start) / steps)
        if check != NO_FAILURE:
            raise self.failure(arena)

    def _is_better_alone(self) -> bool:
        """Helpers slow a short step down if their cores are busy or far off, and that can change.

        So now and then the way that lost is tried again. Both give the same bits.
        """
        self._timed_calls += 1
        shared, alone = (min(timings, default=0.0) for timings in self._timings)
        if alone < shared:
            return self._timed_calls % 8 != 0
        return self._timed_calls % 64 == 0

    def failure(self, arena: Array) -> BaseException:
        words = arena[:ALIGNMENT].view(np.int64)
        if words[Status.CHECK] == RAISED:
            address = int(words[Status.VALUE])
            error = cast(BaseException, ctypes.cast(address, ctypes.py_object).value)
            return error.with_traceback(None)  # whose frames hold views of the arena
        check = self._checks[int(words[Status.CHECK])]
        return check.op.failure_from_bits(check, words[Status.VALUE])


_programs: weakref.WeakValueDictionary[Hashable, Program] = weakref.WeakValueDictionary()


@without_collecting()
def program_for(graph: Graph, batched: list[int], state: int) -> Program:
    """Equal graphs share their machine code for as long as any of them is in use."""
    threads = min(cores.thread_limit(), MOST_THREADS)
    key = fingerprint(graph), tuple(batched), state, threads, machine_facts.host()
    with no_fork:
        program = _programs.get(key)
        if program is None:
            program = _programs[key] = Program(graph, batched, state, threads)
    return program
