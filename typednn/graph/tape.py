"""The list that traced operations are written to, and how the rest are refused."""

import linecache
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import numpy as np

from typednn.core.annotations import DType, Shape
from typednn.core.dispatch import Recorder, recorder
from typednn.core.errors import TraceError
from typednn.core.running import frames, is_our_code
from typednn.graph.node import Graph, Node, Primitive, placeholder

_NUMPY = f"{Path(np.__file__).parent}{os.sep}"
_TRACER = f"{Path(__file__).parent}{os.sep}"
_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")


class Tape:
    """`note` is asked, for each node, where it comes from."""

    primitives: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init__(self, note: Callable[[], object] | None, parent: Recorder | None) -> None:
        self.nodes: list[Node] = []
        self.note: Any = note or (parent.note if isinstance(parent, Tape) else None)
        self.parent = parent
        self.refusal: TraceError | None = None

    def record_primitive(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.primitives[name](*args, **kwargs)


def record_graph(
    inputs: list[Node], run: Callable[[], list[Node]], note: Callable[[], object] | None = None
) -> tuple[Graph, list[Node]]:
    """The graph of `run`, and the nodes of enclosing traces that it has read: its last inputs."""
    tape = Tape(note, recorder.get())
    token = recorder.set(tape)
    try:
        outputs = run()
    except Exception as error:
        if tape.refusal is not None and tape.refusal is not error:
            raise tape.refusal from None
        raise
    finally:
        recorder.reset(token)
    if tape.refusal is not None:
        raise tape.refusal
    own = {*inputs, *tape.nodes}
    used = [arg for node in tape.nodes for arg in node.args] + outputs
    closure = {x: placeholder(x.shape, x.dtype) for x in used if x not in own}
    for node in tape.nodes if closure else ():
        node.args = tuple(closure.get(arg, arg) for arg in node.args)
    outputs = [closure.get(x, x) for x in outputs]
    return Graph([*inputs, *closure.values()], tape.nodes, outputs), list(closure)


def run_traced(function: Callable[..., Any], *arguments: Any) -> Any:
    """Marks where, in a traceback, the tracer's code ends and the code being traced begins."""
    return function(*arguments)


def is_from_tracer(error: BaseException) -> bool:
    """Whether the tracer raised it, and not the code being traced. If real arrays raise no such
    error, it is then a bug of ours."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    names = [x.co_name for x in codes if x.co_filename.startswith(_TRACER)]
    # A symbolic array lacks the private attributes of a real one.
    return not isinstance(error, TraceError) and names[-1:] not in (
        [],
        ["run_traced"],
        ["__getattr__"],
    )


def emit(op: Primitive, args: tuple[Node, ...], shape: Shape, dtype: Any) -> Node:
    tape = recorder.get()
    if not isinstance(tape, Tape):
        refuse("using a symbolic array outside its trace", "it has no values; return it instead")
    node = Node(op, args, tuple(shape), supported(np.dtype(dtype)), tape.note and tape.note())
    tape.nodes.append(node)
    return node


def supported(dtype: DType) -> DType:
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    if dtype not in _DTYPES:
        refuse(f"an array of {dtype}", "use float32, float64, integers or bool")
    return dtype


def users_line() -> str:
    """The innermost line on the stack that is neither ours nor NumPy's."""
    for frame in frames():
        file = frame.f_code.co_filename
        if not (is_our_code(frame.f_code) or file.startswith((_NUMPY, "<frozen"))):
            return show_line(file, frame.f_lineno, frame.f_code.co_name)
    return ""


def show_line(file: str, number: int, function: str) -> str:
    source = linecache.getline(file, number).strip()
    return f'\n  File "{file}", line {number}, in {function}' + f"\n    {source}" * bool(source)


def refuse(operation: str, advice: str = "", line: str | None = None) -> NoReturn:
    error = TraceError(
        f"cannot compile {operation}{f': {advice}' * bool(advice)}{line or users_line()}"
    )
    # NumPy and users' code may swallow the error, so the tape remembers it.
    tape = recorder.get()
    while isinstance(tape, Tape):
        tape.refusal = tape.refusal or error
        tape = tape.parent
    raise error
