"""A data set: arrays that share their first axis, checked once and read a piece at a time."""

import functools
import math
import zlib
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Array, DType
from typednn.core.errors import ShapeError
from typednn.core.nodes import children, is_array, is_record
from typednn.core.signature import signatures
from typednn.core.structure import structure_of
from typednn.core.tree import leaves, with_arrays, with_children
from typednn.layers.context import as_mask
from typednn.training import tables
from typednn.training.columns import Columns, in_known_order, remembered
from typednn.training.dtypes import DTypes, wanted_dtypes
from typednn.training.step import position_weight
from typednn.training.tables import Rows, Table, array_table, is_table, spans, table_of


class Batch(NamedTuple):
    """Each part is an array, a tree of arrays, or None."""

    x: Any
    y: Any = None
    mask: Any = None
    sample_weight: Any = None


class Reader:
    """Holds all the data of one call to the same column names and dtypes."""

    def __init__(self, model: object, loss: object = None) -> None:
        self.model, self.loss = model, loss
        self.columns: Columns = remembered(model)
        self.dtypes: dict[Hashable, DTypes] = {}

    def copy(self) -> "Reader":
        other = Reader(self.model, self.loss)
        other.columns = dict(self.columns)
        return other


class Data:
    """Rows come in the dtypes that the model and the loss want. Raises for what they cannot use."""

    def __init__(self, batch: Batch, reader: Reader) -> None:
        held: dict[int, Table] = {}
        model, self.columns = reader.model, reader.columns
        self.outline = Batch(*[_outline(part, name, held) for name, part in zip(_PARTS, batch)])
        layout = self.layout = structure_of(self.outline)
        self._tables = [
            in_known_order(held[id(x)], leaf.path, self.columns)
            if id(x) in held
            else array_table(x)
            for leaf, x in zip(layout.leaves, layout.flatten(self.outline))
        ]
        self.rows = self._count_rows()
        self.dtypes = wanted_dtypes(model, reader.loss, layout.leaves, self._row, reader.dtypes)
        self.row_bytes = sum(
            math.prod(table.shape[1:]) * max(table.dtype.itemsize, dtype.itemsize)
            for table, dtype in zip(self._tables, self.dtypes)
        )
        for index, table in enumerate(self._tables):
            if table.dtype.kind == "f":
                self._check_values(index, model)
        if held and self.rows * self.row_bytes <= tables.PIECE_BYTES:  # arrays are quicker to read
            self._tables = list(map(array_table, self.read(slice(None))))

    @property
    def is_one_vector(self) -> bool:
        """Whether x may be the features of one sample, and not a number from each of many."""
        x = self.outline.x
        return is_array(x) and x.ndim == 1 and self.dtypes[0].kind == "f"

    @functools.cached_property
    def row_form(self) -> Hashable:
        """All of its signature but the number of rows."""
        layout = self.layout
        arrays = [(x.path, x.shape[1:], dtype) for x, dtype in zip(layout.leaves, self.dtypes)]
        return tuple(arrays), frozenset(layout.containers), signatures(layout.settings)

    def stand_in(self, rows: int) -> Batch:
        """What a model is given for so many rows, to trace it with."""
        zeros = [
            np.broadcast_to(dtype.type(0), (rows, *table.shape[1:]))
            for table, dtype in zip(self._tables, self.dtypes)
        ]
        return self.batch(zeros)._replace(y=None, sample_weight=None)

    def sketch(self) -> int:
        """A number that tells other data from this, by its size and a few rows."""
        rows = np.arange(0, self.rows, 1 + self.rows // 64)
        return zlib.crc32(b"".join([b"%d" % self.rows, *(x.tobytes() for x in self.read(rows))]))

    def without_inputs(self, rows: Rows) -> Batch:
        parts = list(zip(self._tables, self.dtypes))[len(leaves(self.outline.x)) :]
        arrays = [table.take(rows, dtype) for table, dtype in parts]
        batch: Batch = with_arrays(self.outline._replace(x=None), arrays)
        return batch

    def read(self, rows: Rows) -> list[Array]:
        """These rows of each array, in the order of `tn.leaves`."""
        return [table.take(rows, dtype) for table, dtype in zip(self._tables, self.dtypes)]

    def batch(self, arrays: list[Array]) -> Batch:
        """What `read` returned, in the form that the data was given in."""
        if self.layout.classes:  # a record must check and freeze its fields
            batch: Batch = with_arrays(self.outline, arrays)
        else:
            batch = self.layout.build(arrays)
        return batch

    def _row(self, dtypes: DTypes) -> Batch:
        return self.batch([x.take(slice(1), dtype) for x, dtype in zip(self._tables, dtypes)])

    def _count_rows(self) -> int:
        lengths = {x.path: x.shape[0] if x.shape else None for x in self.layout.leaves}
        if len(set(lengths.values())) != 1 or None in lengths.values():
            found = ", ".join(f"{path} has {rows or 'no'} rows" for path, rows in lengths.items())
            raise ShapeError(
                f"the data must have one row for each sample, but {found or 'is empty'}"
            )
        if not self._tables[0].shape[0]:
            raise ValueError("the data is empty: it has no rows")
        return self._tables[0].shape[0]

    def _check_values(self, index: int, model: object) -> None:
        table, dtype = self._tables[index], self.dtypes[index]
        path = self.layout.leaves[index].path
        has_junk = False
        for span in spans(self.rows, self.row_bytes):
            values = table.take(span, table.dtype)
            usable = _usable(values, dtype)
            if usable.all():
                continue
            has_junk, usable = True, usable | self._padding(path, span, values, model)
            if not usable.all():
                place = np.unravel_index(usable.argmin(), usable.shape)
                raise _unusable(path, values[place], table.place(span, place), dtype)
        if has_junk:  # a weight of zero would not hide it, as NaN * 0 is NaN
            self._tables[index] = _without_junk(table)

    def _padding(self, path: str, span: slice, values: Array, model: object) -> Any:
        """Where these values count for nothing, and so may be anything."""
        read = {
            leaf.path: table.take(span, table.dtype)
            for leaf, table in zip(self.layout.leaves, self._tables)
            if leaf.path in ("mask", "sample_weight")
        }
        mask, weight = read.get("mask"), read.get("sample_weight")
        counts = position_weight(model, mask, weight) if path[0] == "y" else mask
        if path[0] not in "xy" or counts is None or counts.shape != values.shape[: counts.ndim]:
            return False
        return (counts == 0).reshape(counts.shape + (1,) * (values.ndim - counts.ndim))


_PARTS = Batch._fields


def _outline(part: Any, name: str, held: dict[int, Table]) -> Any:
    """`part` as a tree of arrays. For a list or a frame, one that takes no memory stands in."""
    kinds = "b" if name == "mask" else "biuf"
    if part is None or (type(part) is np.ndarray and part.dtype.kind in kinds):
        return part
    if type(part) is tuple and part and all(type(item) in (bool, int, float) for item in part):
        part = list(part)  # as from zip(*pairs)
    if is_table(part):
        table = table_of(part, name)
        if name == "mask" and table.dtype != bool:
            table = _as_booleans(table)
        stand_in = np.broadcast_to(np.zeros((), table.dtype), table.shape)
        held[id(stand_in)] = table
        return stand_in
    parts = children(part)
    if parts is not None and not is_record(part):
        part = with_children(part, [_outline(child, name + step, held) for step, child in parts])
    if name in _PARTS and not leaves(part):
        raise TypeError(
            f"{name} must be an array, or a tuple, dictionary or record of arrays, "
            f"but is of type {type(part).__name__} and holds none"
        )
    return part


def _as_booleans(table: Table) -> Table:
    def take(rows: Rows, dtype: DType) -> Any:
        return as_mask(table.take(rows, table.dtype))

    for span in spans(table.shape[0], 8 * math.prod(table.shape[1:])) if table.shape else ():
        take(span, table.dtype)  # to raise before the run starts
    return table._replace(dtype=np.dtype(bool), take=take)


def _usable(values: Array, dtype: DType) -> Array:
    """Which of these floats keep their meaning in `dtype`."""
    if dtype.kind != "f":
        usable = (values == np.rint(values)) & (np.abs(values) < np.float32(2**63))
    elif dtype.itemsize < values.itemsize:
        usable = np.abs(values) <= np.finfo(dtype).max
    else:
        usable = np.isfinite(values)
    return np.asarray(usable)


def _without_junk(table: Table) -> Table:
    def take(rows: Rows, dtype: DType) -> Array:
        values = table.take(rows, table.dtype)
        clean: Array = np.where(_usable(values, dtype), values, 0).astype(dtype, copy=False)
        return clean

    return table._replace(take=take)


def _unusable(name: str, value: Any, place: str, dtype: DType) -> ValueError:
    if np.isnan(value):
        return ValueError(f"{name} has NaN, a missing value, at {place}: fill it or drop it")
    if np.isinf(value):
        return ValueError(f"{name} has infinity ({value}) at {place}")
    if dtype.kind == "f":
        return ValueError(f"{name} has {value} at {place}, which would be infinity in {dtype}")
    return ValueError(f"{name} has {value} at {place}, but the loss needs whole numbers as labels")
