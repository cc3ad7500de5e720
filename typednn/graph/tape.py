"""The list that traced operations are written to, and how the rest are refused."""

import enum
import linecache
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import numpy as np

from typednn.core.annotations import DType, Shape
from typednn.core.dispatch import recorder, setting
from typednn.core.errors import TraceError
from typednn.core.running import frames, is_our_code
from typednn.graph.node import Graph, Node, Primitive, placeholder

_NUMPY = f"{Path(np.__file__).parent}{os.sep}"
_TRACER = f"{Path(__file__).parent}{os.sep}"
DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")


class Mode(enum.Enum):
    CAPTURE = enum.auto()  # for an engine
    DERIVE = enum.auto()  # for a gradient
    INNER = enum.auto()  # as the trace around it, such as a loop's body


class Tape:
    """`note` is asked, for each node, where it comes from."""

    primitives: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init__(self, note: Callable[[], object] | None, mode: Mode) -> None:
        parent = recorder.get()
        self.parent = parent if isinstance(parent, Tape) else None
        self.nodes: list[Node] = []
        self.note: Any = note or (self.parent and self.parent.note)
        self.refusal: TraceError | None = None
        outer = None if mode is Mode.CAPTURE else self.parent
        self.is_differentiated: bool = mode is Mode.DERIVE or bool(
            outer and outer.is_differentiated
        )
        # Whether each node is computed as it is written, if its arguments have values.
        self.is_eager: bool = outer.is_eager if outer else mode is Mode.DERIVE

    def record_primitive(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.primitives[name](*args, **kwargs)


def record_graph(
    inputs: list[Node],
    run: Callable[[], list[Node]],
    note: Callable[[], object] | None = None,
    mode: Mode = Mode.INNER,
) -> tuple[Graph, list[Node]]:
    """The graph of `run`, and the nodes of enclosing traces that it has read: its last inputs."""
    tape = Tape(note, mode)
    try:
        with setting(recorder, tape):
            outputs = run()
    except Exception as error:
        if tape.refusal is not None and tape.refusal is not error:
            raise tape.refusal from None
        raise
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


def emit(
    op: Primitive, args: tuple[Node, ...], shape: Shape, dtype: Any, like: Node | None = None
) -> Node:
    """`like` is a node of an inner trace that it repeats, and whose note and value it takes."""
    tape = recorder.get()
    if not isinstance(tape, Tape):
        refuse("using a symbolic array outside its trace", "it has no values; return it instead")
    note = (like and like.note) or (tape.note and tape.note())
    node = Node(op, args, tuple(shape), supported(np.dtype(dtype)), note)
    if tape.is_differentiated and node.can_have_gradient:
        node.is_active = any(arg.is_active for arg in op.sources(node))
    if tape.is_eager and all(arg.value is not None for arg in args):
        node.value = _value_of(node) if like is None or like.value is None else like.value
    tape.nodes.append(node)
    return node


def _value_of(node: Node) -> Any:
    with setting(recorder, None), np.errstate(all="ignore"):
        value = node.op.run(node, *[arg.value for arg in node.args])
    return np.asarray(value) if isinstance(value, np.generic) else value


def supported(dtype: DType) -> DType:
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    if dtype not in DTYPES:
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


def forgive() -> None:
    """The last refusal has been dealt with in another way."""
    tape = recorder.get()
    while isinstance(tape, Tape):
        tape.refusal, tape = None, tape.parent


def refuse(operation: str, advice: str = "", line: str | None = None) -> NoReturn:
    tape = recorder.get()
    verb = "differentiate" if isinstance(tape, Tape) and tape.is_eager else "compile"
    error = TraceError(
        f"cannot {verb} {operation}{f': {advice}' * bool(advice)}{line or users_line()}"
    )
    # NumPy and users' code may swallow the error, so the tape remembers it.
    while isinstance(tape, Tape):
        tape.refusal = tape.refusal or error
        tape = tape.parent
    raise error
