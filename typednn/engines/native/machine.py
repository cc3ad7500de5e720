"""From LLVM's text to machine code in this process."""

import ctypes
import threading
import weakref

from llvmlite import binding as llvm
from llvmlite.binding import ffi

from typednn.core.errors import TraceError
from typednn.core.fork import no_fork, other_locks
from typednn.engines.cores import may_run_new_code, thread_limit
from typednn.engines.native.emit.text import Module
from typednn.engines.native.target import Target

# Any call into llvmlite takes its own lock, even one from the collector in another thread.
with no_fork:
    other_locks.append(ffi.lib._lock._lock)


def python_function(name: str) -> str:
    """A function of Python's C interface, as LLVM can call it."""
    return f"inttoptr (i64 {ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value} to ptr)"


def target_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(cpu=target.cpu, features=target.features, jit=True)


def _object_file(text: str, machine: llvm.TargetMachine) -> bytes:
    """`machine.emit_object`, without the lock that llvmlite needs only for a shared context."""
    library = ffi.lib
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        with ffi.OutputString() as error:
            memory = library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
            if not memory:
                raise RuntimeError(str(error))
    start, size = library.LLVMPY_GetBufferStart(memory), library.LLVMPY_GetBufferSize(memory)
    file = ctypes.string_at(start, size)
    library.LLVMPY_DisposeMemoryBuffer(memory)
    return file


def _object_files(module: Module) -> list[bytes]:
    """The module in parts, each compiled on a core of its own."""
    texts = module.texts(thread_limit())
    first, *others = [(text, target_machine(module.target)) for text in texts]
    files: list[bytes] = []

    def add(text: str, machine: llvm.TargetMachine) -> None:
        files.append(_object_file(text, machine))

    threads = [threading.Thread(target=add, args=part) for part in others]
    for thread in threads:
        thread.start()
    add(*first)
    for thread in threads:
        thread.join()
    if len(files) < len(texts):
        raise RuntimeError("LLVM could not compile this function")
    return files


def _close(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    engine.close()
    context.close()


class MachineCode:
    """Its memory is freed when it is. No optimiser runs: the text is already the code we want."""

    def __init__(self, module: Module) -> None:
        if not may_run_new_code():
            raise TraceError("cannot compile: the system denies this process new executable memory")
        with no_fork:
            files = _object_files(module)
            context = llvm.create_context()
            self._engine = llvm.create_mcjit_compiler(
                llvm.parse_assembly("", context), target_machine(module.target)
            )
            for file in files:
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(file))
            self._engine.finalize_object()
        # The engine must go before the context that its module lives in; at exit, neither need.
        weakref.finalize(self, _close, self._engine, context).atexit = False

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)
