"""A data set: arrays that share their first axis, read a piece at a time."""

import math
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Array, DType
from typednn.core.errors import ShapeError
from typednn.core.nodes import children, is_array
from typednn.core.structure import structure_of
from typednn.core.tree import map_with_path


class Batch(NamedTuple):
    """Each part is an array, a tree of arrays, or None."""

    x: Any
    y: Any = None
    mask: Any = None
    sample_weight: Any = None


class Data:
    """Floating-point inputs are read in the model's `precision`."""

    def __init__(self, batch: Batch, precision: DType | None) -> None:
        self.whole = Batch(*map(_as_arrays, batch))
        layout = structure_of(self.whole)
        self._arrays = layout.flatten(self.whole)
        self._dtypes = [
            precision
            if precision is not None and leaf.path.startswith("x") and leaf.dtype.kind == "f"
            else leaf.dtype.newbyteorder("=")
            for leaf in layout.leaves
        ]
        lengths = {leaf.path: leaf.shape[0] if leaf.shape else None for leaf in layout.leaves}
        if len(set(lengths.values())) != 1 or None in lengths.values():
            found = ", ".join(f"{path} has {rows or 'no'} rows" for path, rows in lengths.items())
            raise ShapeError(
                f"the data must have one row for each sample, but {found or 'is empty'}"
            )
        self.rows = len(self._arrays[0])
        if not self.rows:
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
        remaining = iter(arrays)
        batch: Batch = map_with_path(lambda *_: next(remaining), self.whole, ())
        return batch


def _select(array: Array, rows: slice | Array) -> Array:
    # `take` is the quicker, but would first copy all of an array that is not in C order.
    if isinstance(rows, slice) or not array.flags.c_contiguous:
        return array[rows]
    return array.take(rows, axis=0)


def _as_arrays(part: Any) -> Any:
    """Tuples, dictionaries and records are several arrays; anything else is one."""
    if (
        part is None
        or is_array(part)
        or (children(part) is not None and not isinstance(part, list))
    ):
        return part
    return np.asarray(part)
