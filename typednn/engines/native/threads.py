"""Helper threads that share the tasks of a step.

A helper is a Python thread that enters machine code once, and takes the GIL only to call NumPy.
After a job it spins briefly, then sleeps on a lock. Any thread may claim any task, so a helper that
is asleep, busy or absent delays nothing and changes no result.
"""

import ctypes
import functools
import os
import threading
from enum import IntEnum

import numpy as np

from typednn.core.fork import no_fork
from typednn.engines.native.emit.status import NO_FAILURE, Status
from typednn.engines.native.emit.text import Function, Module, Operand
from typednn.engines.native.machine import MachineCode, python_function
from typednn.engines.native.target import host

MOST_THREADS = 256
_LINE = 128  # bytes between words that different threads write
_SPINS_TO_SLEEP = 8192
_SPINS_TO_CLAIM = 32  # before taking over a task that its own thread has not begun
_SPINS_TO_YIELD = 256

Box = IntEnum("Box", "STATE JOB LOCK", start=0)  # the words of a helper's mailbox
State = IntEnum("State", "IDLE POSTED WORKING ASLEEP", start=0)
# The words of a job; then a line for each task.
Job = IntEnum("Job", "TASK TABLES ARENA STEPS STAGES TASKS HELPERS MODE", start=0)
Progress = IntEnum("Progress", "CLAIMED DONE", start=0)  # how many stages, over all steps
Pool = IntEnum("Pool", "IN_USE HELPERS", start=0)  # then a line for each mailbox


def _atomic_read(f: Function, pointer: str, word: int) -> str:
    return f.effect(
        f"load atomic i64, ptr {f.offset(pointer, word, 8)} acquire, align 8", has_result=True
    )


def _atomic_write(f: Function, pointer: str, word: int, value: Operand) -> None:
    f.effect(f"store atomic i64 {value}, ptr {f.offset(pointer, word, 8)} release, align 8")


def _swap_if(f: Function, pointer: str, old: Operand, new: Operand) -> str:
    """Whether the first word at `pointer` was `old`, and so became `new`."""
    pair = f.effect(f"cmpxchg ptr {pointer}, i64 {old}, i64 {new} acq_rel acquire", has_result=True)
    return f.value(f"extractvalue {{i64, i1}} {pair}, 1")


def _line(f: Function, pointer: str, index: Operand) -> str:
    return f.offset(f.offset(pointer, _LINE), index, _LINE)


def _spin(f: Function, counter: str) -> str:
    """Wait a moment, and give the core away once that has gone on too long. Returns the count."""
    spins = f.integer("add", f.word(counter, 0), 1)
    f.set_word(counter, 0, spins)
    hint, *arguments = f.module.target.spin_hint
    f.call("void", hint, *arguments)
    with f.when(f.integer("icmp eq", f.integer("urem", spins, _SPINS_TO_YIELD), 0)):
        f.call("i32", f.module.target.yield_function)
    return spins


def _float_mode(f: Function) -> str:
    """How this thread rounds, and whether it flushes tiny numbers to zero."""
    if f.module.target.is_arm:
        return f.call("i64", "llvm.aarch64.get.fpcr")
    word = f.stack(8)
    f.set_word(word, 0, 0)
    if f.module.target.is_x86:
        f.call("void", "llvm.x86.sse.stmxcsr", f"ptr {word}")
    return f.word(word, 0)


def _adopt_float_mode(f: Function, job: str) -> None:
    """Or a result would depend on which thread took which task."""
    if f.module.target.is_arm:
        f.call("void", "llvm.aarch64.set.fpcr", f"i64 {f.word(job, Job.MODE)}")
    elif f.module.target.is_x86:
        f.call("void", "llvm.x86.sse.ldmxcsr", f"ptr {f.offset(job, Job.MODE, 8)}")


def _define_work(module: Module) -> str:
    """Take part in a job: in each stage run one's own task, then see the others done."""
    f = Function(module, "ptr %job, i64 %own")
    task, tables, arena = (
        f.word("%job", word, "ptr") for word in (Job.TASK, Job.TABLES, Job.ARENA)
    )
    steps, stages, tasks = (f.word("%job", word) for word in (Job.STEPS, Job.STAGES, Job.TASKS))
    clock, spins = f.stack(8), f.stack(8)
    f.set_word(clock, 0, 0)
    is_alone = f.integer("icmp eq", f.word("%job", Job.HELPERS), 0)
    patience = f.value(f"select i1 {is_alone}, i64 0, i64 {_SPINS_TO_CLAIM}")
    with f.forever() as finish_if:
        now = f.word(clock, 0)
        step, stage, then = (
            f.integer("udiv", now, stages),
            f.integer("urem", now, stages),
            f.integer("add", now, 1),
        )
        finish_if(f.integer("icmp uge", step, steps))
        failed = f.integer("icmp ne", _atomic_read(f, arena, Status.CHECK), NO_FAILURE)
        finish_if(f.value(f"and i1 {failed}, {f.integer('icmp eq', stage, 0)}"))
        f.set_word(clock, 0, then)
        f.set_word(spins, 0, 0)

        def see_done(turn: Operand) -> None:
            number = f.integer("urem", f.integer("add", "%own", turn), tasks)
            progress = _line(f, "%job", number)
            with f.forever() as leave_if:
                leave_if(f.integer("icmp ugt", _atomic_read(f, progress, Progress.DONE), now))
                has_waited = f.integer("icmp uge", f.word(spins, 0), patience)
                may_claim = f.value(f"or i1 {f.integer('icmp eq', turn, 0)}, {has_waited}")
                is_free = f.integer("icmp eq", _atomic_read(f, progress, Progress.CLAIMED), now)
                is_wanted = f.value(f"and i1 {may_claim}, {is_free}")
                with f.when(is_wanted), f.when(_swap_if(f, progress, now, then)):
                    counters = f"i64 {step}, i64 {stage}, i64 {number}"
                    f.effect(f"call void {task}(ptr {tables}, ptr {arena}, {counters})")
                    _atomic_write(f, progress, Progress.DONE, then)
                leave_if(f.integer("icmp ugt", _atomic_read(f, progress, Progress.DONE), now))
                _spin(f, spins)

        f.repeat(tasks, see_done)
    f.effect("ret void")
    return module.define(f)


def _define_serve(module: Module, work: str) -> None:
    f = Function(module, "ptr %box, i64 %own")
    spins = f.stack(8)
    f.set_word(spins, 0, 0)
    with f.forever():
        is_posted = f.integer("icmp eq", _atomic_read(f, "%box", Box.STATE), State.POSTED)
        with f.when(is_posted), f.when(_swap_if(f, "%box", State.POSTED, State.WORKING)):
            job = f.word("%box", Box.JOB, "ptr")
            _adopt_float_mode(f, job)
            f.effect(f"call void @{work}(ptr {job}, i64 %own)")
            _atomic_write(f, "%box", Box.STATE, State.IDLE)
            f.set_word(spins, 0, 0)
        is_tired = f.integer("icmp ugt", _spin(f, spins), _SPINS_TO_SLEEP)
        with f.when(is_tired), f.when(_swap_if(f, "%box", State.IDLE, State.ASLEEP)):
            acquire = python_function("PyThread_acquire_lock")
            f.effect(
                f"call i32 {acquire}(ptr {f.word('%box', Box.LOCK, 'ptr')}, i32 1)", has_result=True
            )
            f.set_word(spins, 0, 0)
    f.effect("ret void")
    module.define(f, "serve")


def _define_share_out(module: Module, work: str, pool: str) -> None:
    """Post a job to the helpers unless another caller has them, work, and wait for them to go."""
    f = Function(
        module,
        "ptr %task, ptr %tables, ptr %arena, i64 %steps, i64 %stages, i64 %tasks, i64 %helpers",
    )
    job = f.effect(
        f"alloca [{_LINE} x i8], i64 {f.integer('add', '%tasks', 1)}, align {_LINE}",
        has_result=True,
    )
    spins = f.stack(8)
    f.set_word(spins, 0, 0)
    for word in Job:
        value = _float_mode(f) if word is Job.MODE else f"%{word.name.lower()}"
        f.set_word(job, word, value, "ptr" if word < Job.STEPS else "i64")

    def clear(task: Operand) -> None:
        for word in Progress:
            f.set_word(_line(f, job, task), word, 0)

    def post(helper: Operand) -> None:
        box = _line(f, pool, helper)
        f.set_word(box, Box.JOB, job, "ptr")
        before = f.effect(f"atomicrmw xchg ptr {box}, i64 {State.POSTED} acq_rel", has_result=True)
        with f.when(f.integer("icmp eq", before, State.ASLEEP)):
            release = python_function("PyThread_release_lock")
            f.effect(f"call void {release}(ptr {f.word(box, Box.LOCK, 'ptr')})")

    def dismiss(helper: Operand) -> None:
        box = _line(f, pool, helper)
        _swap_if(f, box, State.POSTED, State.IDLE)
        with f.forever() as leave_if:
            leave_if(f.integer("icmp ne", _atomic_read(f, box, Box.STATE), State.WORKING))
            _spin(f, spins)

    f.repeat("%tasks", clear)
    has_pool = _swap_if(f, pool, 0, 1)
    wanted = f.value(f"select i1 {has_pool}, i64 %helpers, i64 0")
    helpers = f.call(
        "i64", "llvm.umin.i64", f"i64 {wanted}", f"i64 {_atomic_read(f, pool, Pool.HELPERS)}"
    )
    f.set_word(job, Job.HELPERS, helpers)
    f.repeat(helpers, post)
    f.effect(f"call void @{work}(ptr {job}, i64 0)")
    f.repeat(helpers, dismiss)
    with f.when(has_pool):
        _atomic_write(f, pool, Pool.IN_USE, 0)
    f.effect("ret void")
    module.define(f, "share_out")


def pool_module(module: Module, address: int) -> Module:
    work = _define_work(module)
    _define_serve(module, work)
    _define_share_out(module, work, f"inttoptr (i64 {address} to ptr)")
    return module


class ThreadPool:
    def __init__(self) -> None:
        self._words = np.zeros((MOST_THREADS + 1, _LINE // 8), np.int64)
        self._code = MachineCode(pool_module(Module(host()), self._words.ctypes.data))
        self.share_out = self._code.address("share_out")
        self.helpers = 0
        ctypes.pythonapi.Py_IncRef(
            ctypes.py_object(self)
        )  # helpers outlive the interpreter's clean-up
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_helpers)

    def _forget_helpers(self) -> None:
        self._words[:] = self.helpers = 0

    def hire(self, helpers: int) -> None:
        """See that at least this many are running."""
        serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._code.address("serve"))
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        with no_fork:
            while self.helpers < helpers:
                self.helpers += 1
                box = self._words[self.helpers]
                box[Box.LOCK] = new_lock()
                ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(int(box[Box.LOCK])), 1)
                arguments = box.ctypes.data, self.helpers
                threading.Thread(target=serve, args=arguments, name="typednn", daemon=True).start()
                self._words[0, Pool.HELPERS] = self.helpers


@functools.cache
def thread_pool() -> ThreadPool:
    return ThreadPool()
