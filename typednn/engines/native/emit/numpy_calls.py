"""Machine code that has NumPy run one node, from whichever thread reaches it."""

import ctypes
import functools

import numpy as np

from typednn.core.annotations import Array
from typednn.engines.native.emit.status import RAISED, define_note
from typednn.engines.native.emit.text import Function
from typednn.engines.native.machine import python_function
from typednn.graph.evaluate import evaluate
from typednn.graph.node import Graph, Node


def call_numpy(f: Function, node: Node, pointers: list[str]) -> None:
    """`pointers` are those of the arguments and the result. An exception, which may be Ctrl-C,
    ends the run as a failed check does; a callback from `ctypes` would swallow it."""

    def call(returns: str, name: str, *arguments: str) -> str:
        instruction = f"call {returns} {python_function(name)}({', '.join(arguments)})"
        return f.effect(instruction, has_result=returns != "void")

    run = functools.partial(_run, node)
    f.module.python_objects.append(run)
    table, raised = f.stack(8 * len(pointers)), f.stack(24)
    for index, pointer in enumerate(pointers):
        f.set_word(table, index, pointer, "ptr")
    lock = call("i32", "PyGILState_Ensure")
    address = call("ptr", "PyLong_FromVoidPtr", f"ptr {table}")
    target = f"ptr inttoptr (i64 {id(run)} to ptr)"
    result = call("ptr", "PyObject_CallOneArg", target, f"ptr {address}")
    with f.when(f.value(f"icmp eq ptr {result}, null"), rarely=True):
        parts = [f"ptr {f.offset(raised, index, 8)}" for index in range(3)]
        call("void", "PyErr_Fetch", *parts)
        call("void", "PyErr_NormalizeException", *parts)
        failure = f"ptr %arena, i64 {RAISED}, i64 0, i64 {f.word(raised, 1)}"
        f.effect(f"call void @{define_note(f)}({failure})")
    for reference in (address, result):
        call("void", "Py_DecRef", f"ptr {reference}")
    call("void", "PyGILState_Release", f"i32 {lock}")


def _run(node: Node, table: int) -> None:
    ends = *node.args, node
    addresses = (ctypes.c_size_t * len(ends)).from_address(table)
    *args, result = map(_array_at, addresses, ends)
    (result[...],) = evaluate(Graph(list(node.args), [node], [node]), args)


def _array_at(address: int, node: Node) -> Array:
    memory = (ctypes.c_char * (node.size * node.dtype.itemsize)).from_address(address)
    return np.ndarray(node.shape, node.dtype, memoryview(memory))
