"""The list that traced operations are written to, and how the rest are refused."""

import linecache
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import numpy as np

from typednn.core.annotations import DType, Shape
from typednn.core.dispatch import recorder
from typednn.core.errors import TraceError
from typednn.core.running import frames, is_our_code
from typednn.graph.node import Node

_NUMPY = f"{Path(np.__file__).parent}{os.sep}"
_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")


class Tape:
    """`note` is asked, for each node, where it comes from."""

    primitives: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init__(
        self, note: Callable[[], object] | None = None, parent: "Tape | None" = None
    ) -> None:
        self.nodes: list[Node] = []
        self.note = note
        self.parent = parent
        self.refusal: TraceError | None = None

    def record_primitive(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.primitives[name](*args, **kwargs)


def current_tape() -> Tape:
    tape = recorder.get()
    if not isinstance(tape, Tape):
        refuse("using a symbolic array outside its trace", "it has no values; return it instead")
    return tape


def emit(op: str, args: tuple[Node, ...], shape: Shape, dtype: Any, **attrs: Any) -> Node:
    tape = current_tape()
    node = Node(
        op, args, tuple(shape), supported(np.dtype(dtype)), attrs, tape.note and tape.note()
    )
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
