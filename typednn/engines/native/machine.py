"""From LLVM's text to machine code in this process."""

import ctypes
import os
import threading
import weakref

from llvmlite import binding as llvm

from typednn.engines.native.target import Target

# Held while LLVM works, and across a fork, which must not catch another thread inside it.
lock = threading.RLock()


def python_function(name: str) -> str:
    """A function of Python's C interface, as LLVM can call it."""
    return f"inttoptr (i64 {ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value} to ptr)"


def target_machine(target: Target, *, draft: bool = False) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(
        cpu=target.cpu, features=target.features, opt=0 if draft else 2, jit=True
    )


def _close(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    engine.close()
    context.close()


class MachineCode:
    """Its memory is freed when it is. No optimiser runs: the text is already the code we want.

    A `draft` gives the same bits, and is a third of the time to compile, but runs more slowly.
    """

    def __init__(self, text: str, target: Target, *, draft: bool = False) -> None:
        with lock:
            context = llvm.create_context()
            module = llvm.parse_assembly(text, context)
            module.verify()
            self._engine = llvm.create_mcjit_compiler(module, target_machine(target, draft=draft))
            self._engine.finalize_object()
        # The engine must go before the context that its module lives in; at exit, neither need.
        weakref.finalize(self, _close, self._engine, context).atexit = False

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
