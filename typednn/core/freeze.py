"""Deep, read-only copies of what a record is given."""

import copy
import dataclasses
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray

from typednn.core.annotations import Array
from typednn.core.dispatch import Symbolic
from typednn.core.signature import NUMPY_SCALARS, SETTINGS, Signature


def freeze_array(array: Array) -> Array:
    """A C-ordered array over a `bytes` object, which nobody can write to or make writable.

    A cleared `writeable` flag would not do: other views of the same memory may still change it.
    """
    owner: Any = array.base
    if type(owner) is ndarray:
        owner = owner.base
    if type(owner) is bytes:
        flags = array.flags
        # A small slice is copied, or it would keep a whole data set alive.
        if flags.c_contiguous and not flags.writeable and len(owner) <= 2 * array.nbytes + 65536:
            return array
    if array.dtype.hasobject:
        raise TypeError("a record cannot hold an array of dtype object: convert it to numbers")
    return ndarray(array.shape, array.dtype, array.tobytes())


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
    if kind is tuple:
        return tuple([freeze(item) for item in value])
    if kind in NUMPY_SCALARS:
        return freeze_array(np.asarray(value))
    if kind in SETTINGS or type(getattr(value, "_signature", None)) is Signature:
        return value
    if isinstance(value, Symbolic):
        return value.frozen()
    if isinstance(value, dict):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    if isinstance(value, ndarray):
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
