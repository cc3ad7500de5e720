"""Diagonals, and the functions of `np.linalg` on square matrices."""

from typing import Any

import numpy as np

from typednn.graph.primitives import Matrix, Require
from typednn.graph.tape import emit
from typednn.graph.tracer import Tracer, as_tracer, computed, lift, stand_in, traces

_SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))


@traces(np.diagonal)
def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    *leading, length = stand_in(a).diagonal(offset, axis1, axis2).shape
    matrices = np.moveaxis(a, (axis1, axis2), (-2, -1))
    rows, columns = matrices.shape[-2:]
    start = offset if offset >= 0 else -offset * columns
    cells = matrices.reshape(*leading, rows * columns)[..., start :: columns + 1][..., :length]
    return np.broadcast_to(a.view(cells.node), cells.shape)  # which is read-only, as NumPy's is


@traces(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return _diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@traces(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    if v.ndim == 2:
        return _diagonal(v, k)
    by_row = np.pad(v, (max(-k, 0), max(k, 0)))[:, None]
    return np.where(np.eye(len(by_row), k=k, dtype=bool), by_row, v.dtype.type(0))


def _square(a: Any, *others: Any) -> list[Any]:
    """In the dtype that NumPy computes in."""
    arrays = list(map(as_tracer, (a, *others)))
    if arrays[0].ndim < 2 or arrays[0].shape[-1] != arrays[0].shape[-2]:
        raise np.linalg.LinAlgError(f"the last two axes must be square, not {arrays[0].shape}")
    dtype = np.result_type(*(x.dtype if x.dtype.kind == "f" else np.float64 for x in arrays))
    return [x.astype(dtype, copy=False) for x in arrays]


def _checked(name: str, message: str, *args: Any) -> Any:
    """Not every engine raises an error of its own."""
    result = Tracer(emit(Matrix(name), tuple(map(lift, args)), args[-1].shape, args[0].dtype))
    is_finite = [np.isfinite(x).all((-2, -1)) for x in (result, args[0], args[-1])]
    is_sound = is_finite[0] | ~(is_finite[1] & is_finite[2])
    emit(Require(message, np.linalg.LinAlgError), (lift(is_sound),), (), bool)
    return result


@traces(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = _square(a, b)
    if b.ndim == 1:
        return _solve(a, b[:, None])[..., 0].copy()
    if b.shape[-2:-1] != a.shape[-1:]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} do not fit")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return _checked(
        "solve", "Singular matrix", *(np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    )


@traces(np.linalg.inv)
def _inv(a: Any) -> Any:
    (a,) = _square(a)
    return _solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@traces(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    (a,) = _square(a)
    if upper:
        return _cholesky(a.mT).mT.copy()
    return _checked("cholesky", "Matrix is not positive definite", a)


@traces(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    (a,) = _square(a)
    nodes = (emit(Matrix(x), (a.node,), a.shape[:-2], a.dtype) for x in ("det_sign", "log_abs_det"))
    return _SlogdetResult(*map(computed, nodes))


@traces(np.linalg.det)
def _det(a: Any) -> Any:
    sign, log = _slogdet(a)
    return sign * np.exp(log)
