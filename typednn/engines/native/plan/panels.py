"""Copying a large matrix a panel at a time, so that a product reads it from contiguous memory."""

import math

from typednn.engines.native.plan.kernel import (
    Access,
    Buffer,
    Kernel,
    Loop,
    Statement,
    Store,
    Variable,
    dense,
    load,
    loads_in,
)
from typednn.engines.native.plan.tiles import choose_tiling
from typednn.engines.native.target import Target

_FEWEST_ROWS = 32  # that must share a panel for the copy to pay


def pack_panels(statement: Statement, target: Target) -> Statement:
    if isinstance(statement, Loop):
        return statement.mapped(lambda inner: [pack_panels(each, target) for each in inner])
    return _with_panels(statement, target)


def _with_panels(kernel: Kernel, target: Target) -> Statement:
    vector = kernel.rank - 1
    wide = [access for access in loads_in(kernel.body) if access.strides[vector] == 1]
    if kernel.across or len(wide) != 1 or wide[0].lookup:
        return kernel
    size = wide[0].footprint(kernel.shape)
    width = choose_tiling(kernel, target).tile[-1]
    if (
        size * wide[0].buffer.dtype.itemsize < target.cache_bytes // 2
        or math.prod(kernel.shape) < _FEWEST_ROWS * size
        or any(wide[0].strides[:vector])
        or wide[0].strides[-1] <= width
        or kernel.shape[vector] <= width
    ):
        return kernel
    count, rest = divmod(kernel.shape[vector], width)
    column = Variable(0)
    body = _packed(kernel.part(vector, 0, width, column))
    return Loop(
        column, count, body, _packed(kernel.part(vector, count * width, rest)) if rest else []
    )


def _packed(kernel: Kernel) -> list[Statement]:
    vector = kernel.rank - 1
    source = next(access for access in loads_in(kernel.body) if access.strides[vector] == 1)
    shape = (*kernel.shape[kernel.rank :], kernel.shape[vector])
    panel = Access(Buffer(math.prod(shape), source.buffer.dtype), 0, dense(shape))
    rows = source.with_strides((*source.strides[kernel.rank :], 1))
    copy = Kernel(shape, len(shape), (Store(panel, load(rows)),))
    replacement = panel.with_strides((0,) * vector + (1, *panel.strides[:-1]))
    product = kernel.mapped(lambda access: replacement if access == source else access)
    return [copy.merged(), product]
