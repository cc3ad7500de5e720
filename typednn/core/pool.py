"""Memory that goes from one step to the next, as new pages are slow to touch."""

import math
import weakref

import numpy as np

from typednn.core.annotations import Array, DType, Shape
from typednn.core.freeze import aligned_empty

_SMALLEST = 1 << 14  # bytes


class Pool:
    """A block is lent again once no array lies over it."""

    def __init__(self) -> None:
        self._loans: dict[int, list[tuple[memoryview, weakref.ref[Array]]]] = {}  # by size

    def empty(self, shape: Shape, dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST:
            return np.empty(shape, dtype)
        loans = self._loans.setdefault(size, [])
        ended = next((i for i, (_, user) in enumerate(loans) if user() is None), None)
        block = (
            aligned_empty((size,), np.dtype(np.uint8)).data
            if ended is None
            else loans.pop(ended)[0]
        )
        user = np.frombuffer(block, dtype)  # which is the base of all its views
        loans.insert(0, (block, weakref.ref(user)))
        return user.reshape(shape)
