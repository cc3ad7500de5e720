"""One call of a compiled function.

Making arrays from Python costs more than a small step does, so a short piece of machine code makes
the results through NumPy's C interface, and reads the arguments' addresses.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from typednn.core.annotations import Array
from typednn.core.freeze import ALIGNMENT
from typednn.engines.native.addresses import data_offset
from typednn.engines.native.emit.status import NO_FAILURE
from typednn.engines.native.emit.text import Function, Module, Operand
from typednn.engines.native.machine import MachineCode, python_function
from typednn.engines.native.program import program_for
from typednn.engines.native.target import host
from typednn.graph.capture import Captured
from typednn.graph.node import Graph

# The words that describe a call; then, for each result, those of `Result`.
Call = IntEnum("Call", "RUN ARGUMENTS RESULTS HELPERS RELEASES_GIL", start=0)
Result = IntEnum("Result", "RANK SHAPE DTYPE BYTES IS_FROZEN", start=0)

_NEW_FROM_DESCR, _SET_BASE_OBJECT = 94, 282  # places in NumPy's table, which its ABI fixes
_HUGE_PAGE = 2 << 20
_SECONDS_WITH_GIL = 20e-6


def _numpy(place: int) -> str:
    prototype = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    table = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(
        _multiarray_umath._ARRAY_API, None
    )
    return f"inttoptr (i64 {table[place]} to ptr)"


def _ask_for_huge_pages(f: Function, start: str, size: str) -> None:
    """As NumPy does for its own large arrays."""
    if (advice := f.module.target.huge_page_advice) is not None:
        with f.when(f.integer("icmp uge", size, 2 * _HUGE_PAGE), rarely=True):
            gap = _gap_to_multiple(f, start, _HUGE_PAGE)
            length = f.integer("and", f.integer("sub", size, gap), -_HUGE_PAGE)
            f.call(
                "i32", "madvise", f"ptr {f.offset(start, gap)}", f"i64 {length}", f"i32 {advice}"
            )


def _gap_to_multiple(f: Function, pointer: str, alignment: int) -> str:
    address = f.value(f"ptrtoint ptr {pointer} to i64")
    return f.integer("and", f.integer("sub", 0, address), alignment - 1)


def caller_module(module: Module) -> Module:
    """`call(description, arguments, arena)` gives a list of results, or None if a check failed."""
    f = Function(module, "ptr %call, ptr %arguments, ptr %arena", "ptr")

    def call(returns: str, callee: str, arguments: str = "") -> str:
        return f.effect(f"call {returns} {callee}({arguments})", has_result=returns != "void")

    def give_up_without(pointer: str, *owned: str) -> None:
        with f.when(f.value(f"icmp eq ptr {pointer}, null"), rarely=True):
            for reference in owned:
                call("void", python_function("Py_DecRef"), f"ptr {reference}")
            f.effect("ret ptr null")
            f.start(f.new_label())

    def data_of(array: str) -> str:
        return f.word(f.offset(array, data_offset()), 0, "ptr")

    inputs, outputs = f.word("%call", Call.ARGUMENTS), f.word("%call", Call.RESULTS)
    table = f.effect(f"alloca ptr, i64 {f.integer('add', inputs, outputs)}", has_result=True)
    owner, memory, thread = f.stack(8), f.stack(8), f.stack(8)
    results = call("ptr", python_function("PyList_New"), f"i64 {outputs}")
    give_up_without(results)

    def read_argument(index: Operand) -> None:
        f.set_word(
            table,
            index,
            data_of(call("ptr", python_function("PyList_GetItem"), f"ptr %arguments, i64 {index}")),
            "ptr",
        )

    def make_result(index: Operand) -> None:
        row = f.offset(f.offset("%call", len(Call), 8), index, 8 * len(Result))
        is_frozen = f.integer("icmp ne", f.word(row, Result.IS_FROZEN), 0)
        f.set_word(owner, 0, "null", "ptr")
        f.set_word(memory, 0, "null", "ptr")
        with f.when(is_frozen):  # over a `bytes` object, which `freeze_array` takes as frozen
            size = f.integer("add", f.word(row, Result.BYTES), ALIGNMENT)
            block = call(
                "ptr", python_function("PyBytes_FromStringAndSize"), f"ptr null, i64 {size}"
            )
            give_up_without(block, results)
            start = call("ptr", python_function("PyBytes_AsString"), f"ptr {block}")
            gap = _gap_to_multiple(f, start, ALIGNMENT)
            f.set_word(owner, 0, block, "ptr")
            _ask_for_huge_pages(f, start, size)
            f.set_word(memory, 0, f.offset(start, gap), "ptr")
        dtype = f.word(row, Result.DTYPE, "ptr")
        call("void", python_function("Py_IncRef"), f"ptr {dtype}")
        rank = f.value(f"trunc i64 {f.word(row, Result.RANK)} to i32")
        layout = f"ptr {dtype}, i32 {rank}, ptr {f.word(row, Result.SHAPE, 'ptr')}, ptr null"
        array_type = f"ptr inttoptr (i64 {id(np.ndarray)} to ptr)"
        array = call(
            "ptr",
            _numpy(_NEW_FROM_DESCR),
            f"{array_type}, {layout}, ptr {f.word(memory, 0, 'ptr')}, i32 0, ptr null",
        )
        give_up_without(array, results, f.word(owner, 0, "ptr"))
        with f.when(is_frozen):
            call("i32", _numpy(_SET_BASE_OBJECT), f"ptr {array}, ptr {f.word(owner, 0, 'ptr')}")
        f.set_word(table, f.integer("add", inputs, index), data_of(array), "ptr")
        call("i32", python_function("PyList_SetItem"), f"ptr {results}, i64 {index}, ptr {array}")

    f.repeat(inputs, read_argument)
    f.repeat(outputs, make_result)
    helpers = f.word("%call", Call.HELPERS)
    releases = f.integer("icmp ne", f.word("%call", Call.RELEASES_GIL), 0)
    with f.when(releases):
        f.set_word(thread, 0, call("ptr", python_function("PyEval_SaveThread")), "ptr")
    check = call(
        "i64",
        f.word("%call", Call.RUN, "ptr"),
        f"ptr {table}, ptr {data_of('%arena')}, i64 1, i64 {helpers}",
    )
    with f.when(releases):
        call("void", python_function("PyEval_RestoreThread"), f"ptr {f.word(thread, 0, 'ptr')}")
    with f.when(f.integer("icmp ne", check, NO_FAILURE), rarely=True):
        none = f"inttoptr (i64 {id(None)} to ptr)"
        call("void", python_function("Py_DecRef"), f"ptr {results}")
        call("void", python_function("Py_IncRef"), f"ptr {none}")
        f.effect(f"ret ptr {none}")
        f.start(f.new_label())
    f.effect(f"ret ptr {results}")
    module.define(f, "call")
    return module


@functools.cache
def _caller() -> tuple[Callable[..., Any], MachineCode]:
    code = MachineCode(caller_module(Module(host())))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # two threads may both have made one
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
    )
    return prototype(code.address("call")), code


def compile_function(captured: Captured) -> Callable[[list[Array]], Sequence[Array]]:
    graph, arguments, results = captured.graph, captured.arguments.leaves, captured.results.leaves
    frozen = {node: index for index, node in enumerate(graph.inputs) if arguments[index].in_record}
    loose = [index for index, leaf in enumerate(arguments) if not leaf.in_record]
    # A frozen argument that comes back in a record needs no copy.
    passed = {
        i: frozen[node]
        for i, node in enumerate(graph.outputs)
        if node in frozen and results[i].in_record
    }
    made = [index for index in range(len(results)) if index not in passed]
    scalars = [index for index in made if captured.scalars[index] and not results[index].in_record]
    program = program_for(
        Graph(graph.inputs, graph.nodes, [graph.outputs[i] for i in made]), loose, 0
    )

    shapes = [np.array(results[index].shape, np.intp) for index in made]
    words = [program.address, len(arguments), len(made), program.helpers]
    words.append(program.seconds > _SECONDS_WITH_GIL or program.calls_python)
    for index, shape in zip(made, shapes):
        leaf = results[index]
        words += [
            len(shape),
            shape.ctypes.data,
            id(leaf.dtype),
            int(shape.prod()) * leaf.dtype.itemsize,
            leaf.in_record,
        ]
    description = np.array(words, np.uint64)
    call, address, insertions = (
        _caller()[0],
        ctypes.c_void_p(description.ctypes.data),
        list(passed.items()),
    )

    def run(
        arrays: list[Array], _pointed_to: object = (description, shapes, results)
    ) -> list[Array]:
        for index in loose:
            arrays[index] = np.asarray(arrays[index], order="C")
        arena = program.prepare()
        outputs: list[Array] | None = call(address, arrays, arena)
        if outputs is None:
            raise program.failure(arena)
        for index, source in insertions:
            outputs.insert(index, arrays[source])
        for index in scalars:
            outputs[index] = outputs[index][()]
        return outputs

    return run
