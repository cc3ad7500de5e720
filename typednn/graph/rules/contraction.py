"""`@`, `einsum` and their relatives, all as einsums of two operands."""

import string
from collections import Counter
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from typednn.core.errors import ShapeError
from typednn.graph.node import Node
from typednn.graph.primitives import Einsum
from typednn.graph.tape import emit, refuse
from typednn.graph.tracer import Tracer, as_tracer, computed, lift, reshape, traces

Operand = tuple[Node, str]
_LETTERS = string.ascii_letters


def _contract(operands: list[Any], labels: list[str], output: str, spelling: str) -> Any:
    dtype = np.result_type(*(x.dtype for x in operands))
    sizes: dict[str, int] = {}
    for x, letters in zip(operands, labels):
        for letter, size in zip(letters, x.shape):
            if size != sizes.setdefault(letter, size) and 1 not in (size, sizes[letter]):
                shapes = " and ".join(str(x.shape) for x in operands)
                raise ShapeError(
                    f"{spelling}: shapes {shapes} do not fit: {sizes[letter]} is not {size}"
                )
            sizes[letter] = sizes[letter] if size == 1 else size
    if dtype.kind == "b":
        return _contract([x.astype(np.int64) for x in operands], labels, output, spelling) > 0

    pending: list[Operand] = []
    for x, letters in zip(operands, labels):
        kept = "".join(c for c, size in zip(letters, x.shape) if size == sizes[c])  # 1 broadcasts
        pending.append((reshape(lift(x, dtype), tuple(sizes[c] for c in kept)), kept))
    while len(pending) > 1:
        first, second, *pending = pending
        later = output + "".join(letters for _, letters in pending)
        (a, left), (b, right) = _summed(first, later + second[1]), _summed(second, later + first[1])
        kept = "".join(c for c in dict.fromkeys(left + right) if c in later) if pending else output
        shape = tuple(sizes[c] for c in kept)
        node = emit(Einsum((left, right, kept), spelling), (a, b), shape, dtype)
        pending.insert(0, (node, kept))
    node, letters = _summed(pending[0], output)
    return computed(Tracer(node).transpose([letters.index(c) for c in output]).node)


def _summed(operand: Operand, needed: str) -> Operand:
    node, letters = operand
    if axes := tuple(axis for axis, c in enumerate(letters) if c not in needed):
        node = Tracer(node).sum(axes, node.dtype).node
    return node, "".join(c for c in letters if c in needed)


@traces(np.einsum)
def _einsum(subscripts: Any, *arrays: Any, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        refuse("np.einsum with lists of axes", "write the subscripts as a string")
    operands = list(map(as_tracer, arrays))
    # NumPy checks the subscripts.
    np.einsum(subscripts, *(np.zeros((1,) * x.ndim) for x in operands))
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spare = "".join(c for c in _LETTERS if c not in subscripts)
    hidden = [x.ndim - len(term.replace("...", "")) for x, term in zip(operands, terms)]
    dots = spare[: max(hidden)]
    labels = [term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, hidden)]
    if not arrow:
        output = "..." + "".join(
            sorted(c for c, n in Counter(inputs).items() if n == 1 and c.isalpha())
        )
    if any(len(set(letters)) < len(letters) for letters in labels):
        refuse("np.einsum with a label twice on one operand")
    result = _contract(operands, labels, output.replace("...", dots), f"einsum {subscripts}")
    return operands[0].view(result.node) if len(operands) == 1 and result.shape else result


def _require_inner(name: str, a: Any, b: Any, left: int, right: int) -> None:
    if left != right:
        raise ShapeError(
            f"{name}: shapes {a.shape} and {b.shape} do not fit: {left} is not {right}"
        )


@traces(np.matmul, np.linalg.matmul)
def _matmul(a: Any, b: Any) -> Any:
    a, b = as_tracer(a), as_tracer(b)
    if not a.ndim or not b.ndim:
        raise ShapeError("matmul: an operand has no axes")
    _require_inner("matmul", a, b, a.shape[-1], b.shape[-2:][0])
    batch = _LETTERS[: max(a.ndim, b.ndim, 2) - 2]
    left = (batch + "XY")[-a.ndim :]
    right = (batch + "YZ")[-b.ndim :] if b.ndim > 1 else "Y"
    return _contract([a, b], [left, right], batch + "X" * (a.ndim > 1) + "Z" * (b.ndim > 1), "@")


@traces(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_tracer(a), as_tracer(b)
    if isinstance(axes, int):
        axes = range(a.ndim - axes, a.ndim), range(axes)
    left, right = _LETTERS[: a.ndim], list(_LETTERS[a.ndim : a.ndim + b.ndim])
    pairs = (normalize_axis_tuple(chosen, x.ndim) for chosen, x in zip(axes, (a, b)))
    for i, j in zip(*pairs, strict=True):
        _require_inner("tensordot", a, b, a.shape[i], b.shape[j])
        right[j] = left[i]
    output = "".join(c for c in [*left, *right] if (c in left) != (c in right))
    return _contract([a, b], [left, "".join(right)], output, "tensordot")


@traces(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = as_tracer(a), as_tracer(b)
    if not a.ndim or not b.ndim:
        return a * b
    return _matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@traces(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return _matmul(np.ravel(a), np.ravel(b))


@traces(np.vecdot, np.linalg.vecdot)
def _vecdot(a: Any, b: Any) -> Any:
    _require_inner("vecdot", a, b, a.shape[-1], b.shape[-1])
    return _einsum("...i,...i->...", a, b)


@traces(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)
