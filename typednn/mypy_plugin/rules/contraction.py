"""Matrix products and `einsum`."""

import re
from collections.abc import Callable

from typednn.core import dims
from typednn.core.dims import PartialShape, Size, is_run
from typednn.core.partial_shapes import (
    Mistake,
    Unsure,
    broadcast,
    broadcast_size,
    count_axes,
    fixed_rank,
    product,
    same_size,
)
from typednn.mypy_plugin.rules.elementwise import elementwise
from typednn.mypy_plugin.values import Array, Value, is_closed, shape_of

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_SUBSCRIPTS = re.compile(rf"{_TERM}(?:,{_TERM})*(?:->{_TERM})?")


def matmul(x1: Value, x2: Value) -> Array:
    a, b = shape_of(x1), shape_of(x2)
    if not a or not b:
        raise Mistake("a product of matrices needs at least 1 axis on each side")
    if is_run(a[-1]):
        a = (..., None)
    if len(b) == 1 and not is_run(b[0]):
        same_size(a[-1], b[0])
        return Array(a[:-1])
    if any(map(is_run, b[-2:])):
        raise Unsure
    same_size(a[-1], b[-2])
    if len(b) == 2:
        return Array(a[:-1] + b[-1:])
    if len(a) == 1:
        return Array(b[:-2] + b[-1:])
    if is_run(a[-2]):
        return Array((..., b[-1]))
    return Array((*broadcast(a[:-2], b[:-2]), a[-2], b[-1]))


def _dot(a: Value, b: Value) -> Array:
    if () in (shape_of(a), shape_of(b)):
        return elementwise(a, b)
    if fixed_rank(shape_of(b)) > 2 or all(map(is_run, shape_of(a))):
        raise Unsure
    return matmul(a, b)


def _outer(a: Value, b: Value) -> Array:
    return Array((product(shape_of(a)), product(shape_of(b))))


def _einsum(
    subscripts: Value, *operands: Value, optimize: Value = None, dtype: Value = None
) -> Array:
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else "?"
    inputs, arrow, output = text.partition("->")
    terms = inputs.split(",")
    if not (_SUBSCRIPTS.fullmatch(text) and is_closed(operands) and len(terms) == len(operands)):
        raise Unsure
    sizes: dict[str, Size] = {}
    run: PartialShape = ()
    for term, operand in zip(terms, operands):
        labels = _labels(term)
        shape = operand.shape if isinstance(operand, Array) else dims.UNKNOWN
        parts = dims.align(dims.parse(" ".join(labels)), shape)
        if parts is None:
            raise Mistake(f'"{term}" does not fit {count_axes(len(shape))}')
        for label, part in zip(labels, parts):
            if isinstance(part, tuple):
                run = broadcast(run, part)
                continue
            try:
                sizes[label] = broadcast_size(sizes.get(label, 1), part)
            except Mistake as why:
                raise Mistake(f'for "{label}", {why}') from None
    if not arrow:
        output = "..." + "".join(sorted(label for label in sizes if inputs.count(label) == 1))
    parts_out = [run if label == "..." else (sizes.get(label),) for label in _labels(output)]
    return Array(sum(parts_out, ()))


def _labels(term: str) -> list[str]:
    return re.findall(r"\.\.\.|\w", term)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "matmul": matmul,
    "dot": _dot,
    "outer": _outer,
    "einsum": _einsum,
}
