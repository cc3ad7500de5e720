"""The geometry that convolution and pooling share. Images are "batch height width channels"."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from typednn.core.annotations import Array, DType, Shape
from typednn.core.settings import require_count

Pair: TypeAlias = tuple[int, int]
# One number for both axes, or the height's and the width's.
Sizes: TypeAlias = int | Pair


def pair(name: str, value: Any, minimum: int = 1) -> Pair:
    values = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be one number or two, not {value!r}")
    for number in values:
        require_count(name, number, minimum)
    return int(values[0]), int(values[1])


def both_sides(padding: Sizes) -> tuple[Pair, Pair]:
    height, width = pair("padding", padding, 0)
    return (height, height), (width, width)


@dataclass(frozen=True)
class Window:
    """Each field is for the height, then the width; `padding` is before and after for each."""

    size: Pair
    stride: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))
    dilation: Pair = (1, 1)

    @property
    def span(self) -> Pair:
        """The extent that one window covers, gaps included."""
        height, width = ((n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation))
        return height, width

    def padded_size(self, size: Shape) -> Pair:
        height, width = (n + sum(padding) for n, padding in zip(size, self.padding))
        return height, width

    def output_size(self, size: Shape) -> Pair:
        height, width = (
            (n - span) // stride + 1
            for n, span, stride in zip(self.padded_size(size), self.span, self.stride)
        )
        return height, width

    def patches(self, images: Array, fill: float = 0) -> Array:
        """A view, "batch out_height out_width kh kw channels", of the padded images."""
        if self.padding != ((0, 0), (0, 0)):
            images = np.pad(images, ((0, 0), *self.padding, (0, 0)), constant_values=fill)
        (down, across), (gap_down, gap_across) = self.stride, self.dilation
        view = sliding_window_view(images, self.span, axis=(1, 2))
        return view[:, ::down, ::across, :, ::gap_down, ::gap_across].transpose(0, 1, 2, 4, 5, 3)

    def taps(self) -> list[Pair]:
        """The positions in a window, row by row."""
        return [(i, j) for i in range(self.size[0]) for j in range(self.size[1])]

    def overlap_add(self, parts: Iterable[Array], shape: Shape, dtype: DType) -> Array:
        """The transpose of `patches`: add what each tap holds back to the pixels it came from."""
        total = np.zeros((shape[0], *self.padded_size(shape[1:3]), shape[3]), dtype)
        (down, across), (gap_down, gap_across) = self.stride, self.dilation
        overlaps = self.span[0] > down or self.span[1] > across
        for (i, j), part in zip(self.taps(), parts):
            pixels = total[:, i * gap_down :: down, j * gap_across :: across]
            pixels = pixels[:, : part.shape[1], : part.shape[2]]
            if overlaps:
                pixels += part
            else:
                _in_runs(pixels)[...] = _in_runs(np.ascontiguousarray(part, dtype))
        (top, _), (left, _) = self.padding
        return total[:, top : top + shape[1], left : left + shape[2]]


def window_of(
    size: Shape,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    names: tuple[str, ...] = ("valid", "same", "causal"),
) -> Window:
    """`names` are the paddings that may be given as words."""
    plain = Window((size[0], size[1]), pair("stride", stride), dilation=pair("dilation", dilation))
    if not isinstance(padding, str):
        return Window(plain.size, plain.stride, both_sides(padding), plain.dilation)
    if padding not in names:
        choices = " or ".join(["a number", *map(repr, names)])
        raise ValueError(f"padding must be {choices}, not {padding!r}")
    if padding == "valid":
        return plain
    if padding == "same" and plain.stride != (1, 1):
        raise ValueError("padding='same' needs a stride of 1: give the padding as a number")
    down, across = (
        (span - 1, 0) if padding == "causal" else ((span - 1) // 2, span // 2)
        for span in plain.span
    )
    return Window(plain.size, plain.stride, (down, across), plain.dilation)


def gathered(view: Array) -> Array:
    """A contiguous copy of a strided view."""
    if not view.size or view.strides[-1] != view.itemsize:
        return view.copy()
    return _in_runs(view).copy().view(view.dtype)


def _in_runs(x: Array) -> Array:
    """The last axis as one item, which NumPy copies far quicker than a short run of numbers."""
    return x.view(f"V{x.shape[-1] * x.itemsize}")
