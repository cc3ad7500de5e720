"""Moving vectors to and from memory. Only the first `count` lanes ever touch it."""

import numpy as np

from typednn.core.annotations import DType
from typednn.engines.native.emit.text import Function
from typednn.engines.native.emit.vectors import Vectors, constant_vector, scalar_type, shuffle

_BYTE = np.dtype(np.uint8)


def in_memory(dtype: DType) -> DType:
    return _BYTE if dtype.kind == "b" else dtype


def _mask(width: int, count: int) -> str:
    return constant_vector("i1", [int(lane < count) for lane in range(width)])


def splat(function: Function, dtype: DType, width: int, scalar: str) -> str:
    kind = scalar_type(dtype)
    first = function.value(f"insertelement <{width} x {kind}> poison, {kind} {scalar}, i32 0")
    return shuffle(function, dtype, width, first, "poison", [0] * width)


def read_scalar(function: Function, dtype: DType, pointer: str) -> str:
    return function.value(f"load {scalar_type(dtype)}, ptr {pointer}, align 1")


def read_lanes(function: Function, dtype: DType, width: int, pointers: list[str]) -> str:
    kind, vector = scalar_type(dtype), "zeroinitializer"
    for lane, pointer in enumerate(pointers):
        scalar = read_scalar(function, dtype, pointer)
        vector = function.value(
            f"insertelement <{width} x {kind}> {vector}, {kind} {scalar}, i32 {lane}"
        )
    return vector


def read(
    function: Function, dtype: DType, width: int, count: int, pointer: str, stride: int
) -> str:
    if stride == 0 or count == 1:
        return splat(function, dtype, width, read_scalar(function, dtype, pointer))
    if stride != 1:
        pointers = [
            function.offset(pointer, lane * stride, dtype.itemsize) for lane in range(count)
        ]
        return read_lanes(function, dtype, width, pointers)
    shape = Vectors(function, dtype, width, [])
    if count == width:
        return function.value(f"load {shape.type}, ptr {pointer}, align 1")
    arguments = f"ptr {pointer}", _mask(width, count), f"{shape.type} zeroinitializer"
    return function.call(shape.type, f"llvm.masked.load.{shape.suffix}.p0", *arguments, pure=True)


def write(
    function: Function, dtype: DType, width: int, count: int, pointer: str, stride: int, vector: str
) -> None:
    shape = Vectors(function, dtype, width, [])
    if stride != 1 or count == 1:
        for lane in range(count):
            scalar = function.value(f"extractelement {shape.type} {vector}, i32 {lane}")
            place = function.offset(pointer, lane * stride, dtype.itemsize)
            function.effect(f"store {scalar_type(dtype)} {scalar}, ptr {place}, align 1")
    elif count == width:
        function.effect(f"store {shape.type} {vector}, ptr {pointer}, align 1")
    elif count.bit_count() == 1:
        narrow = shuffle(function, dtype, width, vector, "poison", range(count))
        write(function, dtype, count, count, pointer, 1, narrow)
    else:
        arguments = f"{shape.type} {vector}", f"ptr {pointer}", _mask(width, count)
        function.call("void", f"llvm.masked.store.{shape.suffix}.p0", *arguments)
