"""The forms that people hold data in, each read a few rows at a time and never copied whole."""

import math
import numbers
from array import array as TypedList
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from typednn.core.annotations import Array, DType, Shape
from typednn.core.errors import ShapeError, TypeCheckError

Rows: TypeAlias = slice | Array

PIECE_BYTES = 1 << 20  # gathered at a time: it is still in cache when the steps read it
_NUMBERS = "biuf"


class Table(NamedTuple):
    """`take` gives these rows as an array of this dtype."""

    shape: Shape
    dtype: DType
    take: Callable[[Rows, DType], Array]
    columns: Sequence[object] = ()

    def place(self, span: slice, index: Sequence[Any]) -> str:
        """Such as "row 7, column 'age'", for an index into the rows of `span`."""
        row, *rest = map(int, index)
        words = f"row {span.start + row}"
        if len(rest) == 1:
            return f"{words}, column {self.columns[rest[0]] if self.columns else rest[0]!r}"
        return f"{words}, position {tuple(rest)}" if rest else words


def spans(rows: int, row_bytes: int) -> Iterator[slice]:
    size = max(1, PIECE_BYTES // max(1, row_bytes))
    return (slice(start, start + size) for start in range(0, rows, size))


def array_table(array: Array) -> Table:
    def take(rows: Rows, dtype: DType) -> Array:
        # `take` is the quicker, but would first copy all of an array that is not in C order.
        if isinstance(rows, slice) or not array.flags.c_contiguous:
            return np.ascontiguousarray(array[rows], dtype)
        return np.ascontiguousarray(array.take(rows, axis=0, mode="clip"), dtype)

    return Table(array.shape, array.dtype, take)


def is_table(value: object) -> bool:
    return (
        isinstance(value, list | range | TypedList)
        or hasattr(value, "__array__")
        or hasattr(value, "tocsr")
    )


def table_of(value: Any, name: str) -> Table:
    """Raises for anything in it that is not a number."""
    if isinstance(value, list):
        table = _list_table(value, name)
    elif hasattr(value, "iloc"):
        table = _pandas_table(value)
    elif hasattr(value, "tocsr"):
        table = _sparse_table(value.tocsr())
    else:
        names = getattr(value, "column_names", None) or getattr(value, "columns", ())
        table = array_table(np.asarray(value))._replace(columns=list(names))  # Arrow's, polars'
        if isinstance(hidden := getattr(value, "mask", None), np.ndarray) and hidden.any():
            place = table.place(slice(0, None), np.unravel_index(hidden.argmax(), hidden.shape))
            raise ValueError(f"{name} has a missing (masked) value at {place}")
    if table.dtype.kind in _NUMBERS or not table.shape:
        return table
    if table.dtype.kind not in "OSUT":
        raise TypeCheckError(f"{name} must hold real numbers, but has dtype {table.dtype}")
    return table._replace(dtype=_common_dtype(table, name))


def _pandas_table(frame: Any) -> Table:
    is_series = frame.ndim == 1
    dtypes = {frame.dtype} if is_series else set(frame.dtypes)
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in _NUMBERS for dtype in dtypes)
    if is_plain and is_series:
        return array_table(frame.to_numpy())
    return Table(
        frame.shape,
        np.result_type(bool, *dtypes) if is_plain else np.dtype(object),
        lambda rows, dtype: np.ascontiguousarray(frame.iloc[rows].to_numpy(dtype)),
        () if is_series else list(frame.columns),
    )


def _sparse_table(matrix: Any) -> Table:
    return Table(
        matrix.shape,
        matrix.dtype,
        lambda rows, dtype: np.ascontiguousarray(matrix[rows].toarray(), dtype),
    )


def _list_table(items: list[Any], name: str) -> Table:
    """A list of arrays stays where it is; Python's numbers are packed, into far less memory."""
    if items and all(type(item) is np.ndarray and item.ndim for item in items):
        _require_equal_rows(items, name)

        def take(rows: Rows, dtype: DType) -> Array:
            chosen = items[rows] if isinstance(rows, slice) else [items[row] for row in rows]
            return np.array(chosen, dtype, order="C")

        dtype = np.result_type(*{item.dtype for item in items})
        return Table((len(items), *items[0].shape), dtype, take)
    try:
        array = np.asarray(items)
    except ValueError:
        _require_equal_rows(items, name)
        raise
    # One piece of text makes NumPy turn every number into text.
    return array_table(np.asarray(items, object) if array.dtype.kind in "SU" else array)


def _require_equal_rows(items: list[Any], name: str) -> None:
    first = np.shape(items[0])
    for row, item in enumerate(items):
        if np.shape(item) != first:
            raise ShapeError(
                f"the rows of {name} have unequal lengths: row 0 has shape {first}, but row {row} "
                f"has {np.shape(item)}. Pad them, and pass a mask."
            )


def _common_dtype(table: Table, name: str) -> DType:
    """The dtype that holds every one of a table's Python objects."""
    common = np.dtype(bool)
    for span in spans(table.shape[0], 32 * math.prod(table.shape[1:])):
        piece = table.take(span, np.dtype(object))
        kinds = set(map(type, piece.flat))
        if not all(map(_is_number, kinds)):
            index = next(i for i in np.ndindex(piece.shape) if not _is_number(type(piece[i])))
            raise _not_a_number(name, piece[index], table.place(span, index))
        common = np.result_type(common, *map(_dtype_for, kinds))
    return common


def _is_number(kind: type) -> bool:
    is_complex = issubclass(kind, complex | np.complexfloating)
    return issubclass(kind, numbers.Number | np.bool_) and not is_complex


def _dtype_for(kind: type) -> type:
    if issubclass(kind, bool | np.bool_):
        return bool
    return np.int64 if issubclass(kind, numbers.Integral) else np.float64


def _not_a_number(name: str, value: object, place: str) -> ValueError:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ValueError(f"{name} has a missing value ({value}) at {place}: fill it or drop it")
    if isinstance(value, str | bytes):
        return TypeCheckError(
            f"{name} must hold numbers, but has the text {value[:40]!r} at {place}. "
            "np.unique(values, return_inverse=True) numbers categories and labels."
        )
    return TypeCheckError(f"{name} must hold numbers, but has a {type(value).__name__} at {place}")
