"""Where an array's memory is."""

import ctypes
import functools

import numpy as np

from typednn.core.annotations import Array


@functools.cache
def data_offset() -> int:
    """Where an array object keeps its pointer. `array.ctypes.data` takes ten times as long."""
    probe, offset = np.zeros(1), object.__basicsize__
    if ctypes.c_void_p.from_address(id(probe) + offset).value != probe.ctypes.data:
        raise RuntimeError('this Python lays arrays out in a way that needs engine="numpy"')
    return offset


def address_of(array: Array) -> int:
    return ctypes.c_size_t.from_address(id(array) + data_offset()).value
