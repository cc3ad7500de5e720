"""The dtypes in which runtimes have their operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from typednn.core.annotations import DType
from typednn.graph.node import Node
from typednn.onnx.builder import Builder

_ONLY_FLOAT32 = frozenset(
    "Erf Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Conv ConvTranspose AveragePool".split()  # noqa: SIM905
)
# These give the same bits whether their integers are signed or not.
_SIGNLESS = ("Where", "Pad", "Einsum", "MatMul", "ReduceSum", "ReduceProd", "ScatterElements")


def working_dtype(kind: str, dtype: DType) -> DType:
    """The nearest to `dtype` that ONNX Runtime computes the operator in."""
    if dtype.kind == "f":
        return np.dtype(np.float32) if kind in _ONLY_FLOAT32 else dtype
    if dtype == np.uint64 and kind not in (*_SIGNLESS, "Neg"):
        return dtype
    return np.dtype(np.int64)


def compute(
    builder: Builder, kind: str, node: Node, args: Sequence[str], *others: str, **attrs: Any
) -> str:
    """The operator on `args`, which have the node's dtype, and then on `others` as they are."""
    dtype = working_dtype(kind, node.dtype)
    args = [builder.cast(x, node.dtype, dtype) for x in args]
    return builder.cast(builder.op(kind, *args, *others, **attrs), dtype, node.dtype)
