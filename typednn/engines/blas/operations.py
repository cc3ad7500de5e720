"""The NumPy call for each primitive that a dense network's step uses."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import threadpoolctl

from typednn.core.annotations import Array
from typednn.core.errors import TraceError
from typednn.core.pool import Pool
from typednn.engines.cores import thread_limit
from typednn.graph.node import ELEMENTWISE, Graph, Node, slice_key
from typednn.ops.random import positions
from typednn.ops.require import require

_AVX512_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}
_LARGE_FACTOR = 1 << 18  # elements
_SPARSE_PART = 1 << 26  # multiply-adds that repay a thread, while those of BLAS may be spinning


def without_outer_products(graph: Graph) -> Graph:
    """Such as the gradient behind a single output: NumPy is slow at it, and a chain can take it."""
    for node in graph.nodes:
        is_outer = _is_product(node) and len(node.shape) == 2 and node.args[0].shape[1] == 1
        if is_outer and not _may_be_sparse(node.args[0]):
            node.op = "multiply"
    return graph


def _may_be_sparse(node: Node) -> bool:
    return _may_be_sparse(node.args[0]) if node.op in ("cast", "transpose") else node.op == "input"


def _is_product(node: Node) -> bool:
    return node.attrs.get("spelling") == "@" and all(len(arg.shape) <= 2 for arg in node.args)


def _sum(node: Node, x: Array) -> Any:
    axes = node.attrs["axes"]
    if x.ndim != 2 or len(axes) != 1 or x.dtype.kind != "f":
        return np.add.reduce(x, axes, x.dtype).reshape(node.shape)
    # As a product it is several times as quick, and as accurate as the weights' gradients.
    ones = np.ones(x.shape[axes[0]], x.dtype)
    return (x @ ones if axes[0] else ones @ x).reshape(node.shape)


def _product(node: Node, on_its_side: bool, pool: Pool, a: Any, b: Array) -> Any:
    if not isinstance(a, np.ndarray):
        return _sparse_product(pool, a, b)
    if on_its_side:
        return np.matmul(b.T, a.T, pool.empty(node.shape[::-1], node.dtype)).T
    return np.matmul(a, b, pool.empty(node.shape, node.dtype))


def _sparse_product(pool: Pool, a: Any, b: Array) -> Any:
    """SciPy uses one core, so each core gets some of the columns."""
    width = b.shape[1]
    parts = min(a.nnz * width // _SPARSE_PART, width // 16, a.nnz // (4 * max(a.shape)))
    if parts < 2 or (parts := min(parts, thread_limit())) < 2:
        return a @ b
    result = pool.empty((a.shape[0], width), b.dtype)

    def fill(part: int) -> None:
        columns = slice(part * width // parts, (part + 1) * width // parts)
        result[:, columns] = a @ b[:, columns]

    with ThreadPoolExecutor(parts) as threads:
        list(threads.map(fill, range(parts)))
    return result


def _is_quicker_on_its_side(node: Node) -> bool:
    """In float64, OpenBLAS's AVX-512 kernels take up to twice as long over a narrow result as over
    a low one. For its AVX2 kernels it is the other way round."""
    first = node.args[0]
    if len(node.shape) != 2 or node.dtype != np.float64 or first.size < _LARGE_FACTOR:
        return False
    (rows, columns), depth = node.shape, first.shape[1]
    return rows >= 2 * columns and depth >= 8 * columns and _has_avx512_kernels()


@functools.cache
def _has_avx512_kernels() -> bool:
    libraries = threadpoolctl.threadpool_info()
    return any(library.get("architecture") in _AVX512_KERNELS for library in libraries)


_RULES: dict[str, Callable[..., Any]] = {
    "positions": lambda node: positions(node.shape),
    "cast": lambda node, x: x.astype(node.dtype),
    "sum": _sum,
    "max": lambda node, x: np.maximum.reduce(x, node.attrs["axes"]).reshape(node.shape),
    "reshape": lambda node, x: x.reshape(node.shape),
    "broadcast": lambda node, x: np.broadcast_to(x, node.shape),
    "transpose": lambda node, x: x.transpose(node.attrs["axes"]),
    "slice": lambda node, x: x[slice_key(node)],
    "require": lambda node, ok, *value: require(ok, node.attrs["message"], *value),
}


def operation(node: Node) -> Callable[..., Any]:
    """From the values of the node's arguments to its own. A product takes a pool first."""
    if node.op in _RULES:
        return functools.partial(_RULES[node.op], node)
    if (node.op in ELEMENTWISE or node.op == "where") and hasattr(np, node.op):
        function: Callable[..., Any] = getattr(np, node.op)
        return function
    if not _is_product(node):
        raise TraceError(f"cannot run {node!r} without compiling it")
    return functools.partial(_product, node, _is_quicker_on_its_side(node))
