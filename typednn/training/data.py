"""A data set: arrays that share their first axis, read a piece at a time."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Array, DType
from typednn.core.errors import ShapeError
from typednn.core.nodes import children, is_array, is_record
from typednn.core.structure import Leaf, structure_of
from typednn.core.tree import leaves, map_leaves, with_children


class Batch(NamedTuple):
    """Each part is an array, a tree of arrays, or None."""

    x: Any
    y: Any = None
    mask: Any = None
    sample_weight: Any = None


class Data:
    """Floating-point inputs are read in the model's `precision`."""

    def __init__(
        self, batch: Batch, precision: DType | None, *, may_be_empty: bool = False
    ) -> None:
        self.whole = Batch(*map(_as_arrays, batch))
        for name, part in zip(Batch._fields, self.whole):
            if not (part is None or is_array(part) or leaves(part)):
                raise TypeError(
                    f"{name} must be an array, or a tuple, dictionary or record of arrays, "
                    f"but is of type {type(part).__name__} and holds none"
                )
        layout = self._layout = structure_of(self.whole)
        self._arrays = layout.flatten(self.whole)
        self._dtypes = [_dtype_to_read(leaf, precision) for leaf in layout.leaves]
        lengths = {leaf.path: leaf.shape[0] if leaf.shape else None for leaf in layout.leaves}
        if len(set(lengths.values())) != 1 or None in lengths.values():
            found = ", ".join(f"{path} has {rows or 'no'} rows" for path, rows in lengths.items())
            raise ShapeError(
                f"the data must have one row for each sample, but {found or 'is empty'}"
            )
        self.rows = len(self._arrays[0])
        if not (self.rows or may_be_empty):
            raise ValueError("the data is empty")
        self.row_bytes = sum(math.prod(x.shape[1:]) * x.itemsize for x in self._arrays)

    def read(self, rows: slice | Array) -> list[Array]:
        """These rows of each array, in the order of `tn.leaves`."""
        return [
            np.ascontiguousarray(_select(array, rows), dtype)
            for array, dtype in zip(self._arrays, self._dtypes)
        ]

    def batch(self, arrays: list[Array]) -> Batch:
        """What `read` returned, in the form that the data was given in."""
        if self._layout.classes:  # a record must check and freeze its fields
            batch: Batch = with_arrays(self.whole, arrays)
        else:
            batch = self._layout.build(arrays)
        return batch


def with_arrays(tree: Any, arrays: Iterable[Array]) -> Any:
    """`tree` with other arrays, which may have other shapes, in the order of `tn.leaves`."""
    remaining = iter(arrays)
    return map_leaves(lambda _: next(remaining), tree)


def _dtype_to_read(leaf: Leaf, precision: DType | None) -> DType:
    if leaf.dtype.kind in "OSU":
        raise TypeError(
            f"{leaf.path} has dtype {leaf.dtype}, but must hold numbers; "
            "np.unique(labels, return_inverse=True) numbers labels that are text"
        )
    if leaf.dtype.kind != "f":
        return leaf.dtype.newbyteorder("=")
    if precision is not None and leaf.path.startswith("x"):
        return precision
    return np.promote_types(leaf.dtype, np.float32)


def _select(array: Array, rows: slice | Array) -> Array:
    # `take` is the quicker, but would first copy all of an array that is not in C order.
    if isinstance(rows, slice) or not array.flags.c_contiguous:
        return array[rows]
    return array.take(rows, axis=0)


def _as_arrays(part: Any) -> Any:
    """Tuples, dictionaries and records are several arrays; a list or a data frame is one."""
    if part is None or is_array(part):
        return part
    if isinstance(part, list | range) or hasattr(part, "__array__"):
        return np.asarray(part)
    parts = children(part)
    if parts is None or is_record(part):
        return part
    return with_children(part, [_as_arrays(child) for _, child in parts])
