"""Deep, read-only copies of what a record is given."""

import copy
import dataclasses
import math
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray

from typednn.core.annotations import Array, DType, Shape
from typednn.core.dispatch import Symbolic
from typednn.core.signature import NUMPY_SCALARS, SETTINGS, Signature

ALIGNMENT = 64  # a line of the cache
LARGE_BYTES = 1 << 18  # from which sealing an array costs next to nothing beside copying it


class _Sealed:
    """Shows NumPy an array's memory for reading only."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, True)}

    def __len__(self) -> int:
        return self._array.nbytes


_OWNERS = bytes, _Sealed


def aligned_empty(shape: Shape, dtype: DType) -> Array:
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT)


def hand_over(array: Array) -> Array:
    """`freeze_array` without the copy, for a C-ordered array that nobody will write to again."""
    return np.asarray(_Sealed(array))


def freeze_array(array: Array) -> Array:
    """A C-ordered array over `bytes` or sealed memory, which nobody can make writable.

    A cleared `writeable` flag would not do: other views of the same memory may still change it.
    """
    owner: Any = array.base
    dtype = array.dtype
    if owner is not None:
        flags = array.flags
        # An unpickled array lies over `bytes` and is writable all the same.
        if type(owner) is ndarray and not (flags.writeable or owner.flags.writeable):
            owner = owner.base
        is_frozen = type(owner) in _OWNERS and flags.c_contiguous and not flags.writeable
        # A small slice is copied, or it would keep a whole data set alive.
        if is_frozen and len(owner) <= 2 * array.nbytes + 65536:
            return array
    if dtype.hasobject:
        raise TypeError("a record cannot hold an array of dtype object: convert it to numbers")
    if array.nbytes < LARGE_BYTES or dtype.char not in "fd":
        return ndarray(array.shape, dtype, array.tobytes())
    aligned = aligned_empty(array.shape, dtype)  # products with it are then quicker
    aligned[...] = array
    return hand_over(aligned)


def give_away(arrays: list[Array]) -> list[Array]:
    """Frozen versions of a loop's own arrays. A large one is not copied, but frozen in the list."""
    for index, array in enumerate(arrays):
        if array.flags.writeable and array.nbytes >= LARGE_BYTES:
            arrays[index] = hand_over(array)
    return [freeze_array(array) for array in arrays]


def frozen_zeros(like: Array) -> Array:
    """`np.zeros_like`, but a record need not copy a large one, which thus takes no memory."""
    if type(like) is ndarray and like.nbytes >= LARGE_BYTES:
        return hand_over(np.zeros(like.shape, like.dtype))
    return np.zeros_like(like)


def freeze_scalar(scalar: Any) -> Array:
    return ndarray((), scalar.dtype, scalar.data.tobytes())


def _refuse(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError("the contents of a record cannot change: build a new record")


class FrozenList(list[Any]):
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)


class FrozenDict(dict[Any, Any]):
    update = setdefault = pop = popitem = clear = _refuse
    __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def freeze(value: Any) -> Any:
    kind = type(value)
    if kind is ndarray:
        return freeze_array(value)
    if kind in SETTINGS or type(getattr(value, "_signature", None)) is Signature:
        return value
    if kind is tuple:
        for item in value:
            if type(getattr(item, "_signature", None)) is not Signature:
                return tuple(map(freeze, value))
        return value
    if kind in NUMPY_SCALARS:
        return freeze_scalar(value)
    if isinstance(value, dict):
        return FrozenDict(zip(value, map(freeze, value.values())))
    if isinstance(value, Symbolic):
        return value.frozen()
    if isinstance(value, ndarray):
        if isinstance(hidden := getattr(value, "mask", None), ndarray) and hidden.any():
            raise ValueError("a record cannot hold an array with masked values: fill them first")
        return freeze_array(np.asarray(value))
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map(freeze, value))
    if isinstance(value, list):
        return FrozenList(map(freeze, value))
    if dataclasses.is_dataclass(kind):
        value = copy.copy(value)
        for field in dataclasses.fields(kind):
            object.__setattr__(value, field.name, freeze(getattr(value, field.name)))
    return value
