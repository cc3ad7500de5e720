"""What a file must compute: `predict`, from data in the dtypes that the example has."""

from typing import Any

import numpy as np

from typednn.core.annotations import Array, DType, Shape
from typednn.core.errors import ShapeError
from typednn.core.tree import leaves, map_arrays, with_arrays
from typednn.graph.capture import Captured, capture
from typednn.graph.tape import users_line
from typednn.layers.context import as_mask
from typednn.training.data import Batch, Data, Reader
from typednn.training.dtypes import outputs_of


class Inference:
    def __init__(self, model: object, example: object, mask: object) -> None:
        given = Batch(example, mask=mask)
        shapes = [x.shape for x in leaves(given).values()]
        if not isinstance(example, list) and (() in shapes or len({x[0] for x in shapes}) > 1):
            raise ShapeError(f"the example's arrays must share a first axis, the batch: {shapes}")
        if not isinstance(example, list):  # its values may be anything, and its rows none
            given = map_arrays(lambda x: _zeros((len(x) or 1, *x.shape[1:]), x.dtype), given)
        reader = Reader(model)
        data = Data(given, reader)
        self.model, self.rows, self._dtypes = model, data.rows, data.dtypes
        self.columns = {place: x for place, x in reader.columns.items() if place[0] == "x"}
        self._outline = data.outline._replace(mask=None if mask is None else np.asarray(mask))

    def batch(self, rows: int, make: Any = None) -> Batch:
        make = make or _zeros
        return map_arrays(lambda x: make((rows, *x.shape[1:]), x.dtype), self._outline)

    def call(self, rows: int) -> tuple[Any, ...]:
        """A function, and its arguments."""
        return converted_outputs, self.model, self.batch(rows), tuple(x.name for x in self._dtypes)

    def capture(self, rows: int) -> Captured:
        return capture(*self.call(rows), note=users_line)

    def outputs(self, batch: Batch) -> list[Array]:
        function, model, _, dtypes = self.call(1)
        return list(leaves(function(model, batch, dtypes)).values())


def converted_outputs(model: object, batch: Batch, dtypes: tuple[str, ...]) -> Any:
    arrays = leaves(batch._replace(mask=as_mask(batch.mask))).values()
    converted = [x.astype(dtype, copy=False) for x, dtype in zip(arrays, dtypes)]
    return outputs_of(model, with_arrays(batch, converted))


def _zeros(shape: Shape, dtype: DType) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)
