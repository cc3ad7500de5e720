"""What convolution and pooling layers share: settings, output shapes, and masks under a window."""

import numpy as np

from typednn.core import dims
from typednn.core.annotations import Array, Shape
from typednn.core.calls import describe_layer
from typednn.core.errors import ShapeError
from typednn.core.flow import Flow
from typednn.core.report import Entry, Mismatch, first_conflict
from typednn.layers.calls import require_gradient
from typednn.layers.context import Context
from typednn.layers.masks import real_positions
from typednn.layers.protocol import KitLayer
from typednn.ops.require import require
from typednn.ops.window import Pair, Window


class Sliding(KitLayer):
    """A layer that slides a `window` over the axes between the batch and the channels."""

    _pattern = "batch height width in"
    _size_name = "kernel_size"

    @property
    def window(self) -> Window:
        raise NotImplementedError

    @property
    def _channels(self) -> Pair | None:
        """How many go in and come out, if the layer sets that."""
        return None

    def flow(self, flow: Flow, path: str) -> Flow:
        where = f"{path} ({type(self).__name__})"
        return Flow(self._output_shape(flow, where), where)

    def output_mask(self, mask: Array) -> Array:
        """The outputs that each row would have if it came alone, without its padding."""
        for axis in range(1, mask.ndim):
            mask = self._slide_mask(mask.swapaxes(1, axis), axis - 1).swapaxes(1, axis)
        return mask

    def _require_gradient(self, grad: Array, input_shape: Shape) -> None:
        require_gradient(self, grad, self._output_shape(Flow(input_shape)))

    def _accept(self, x: Array, ctx: Context) -> Array | None:
        """Refuse an input that does not fit, and say which of its positions are real."""
        self._output_shape(Flow(x.shape))
        return real_positions(self, ctx, x.shape[:-1])

    @property
    def _axes(self) -> list[tuple[int, int, int]]:
        """For each sliding axis: the span, the stride, and how much shorter stride 1 leaves it."""
        window = self.window
        axes = zip(window.span, window.stride, window.padding)
        found = [(span, stride, span - 1 - sum(padding)) for span, stride, padding in axes]
        return found[2 - len(dims.parse(self._pattern)) :]

    def _output_shape(self, flow: Flow, where: str = "") -> dims.PartialShape:
        entries = [Entry("x", self._pattern, flow.shape)]
        if self._channels:
            entries.insert(0, Entry("the layer", "in out", self._channels, is_parameter=True))
        bindings: dict[str, dims.Binding] = {}
        if found := first_conflict(entries, bindings):
            raise Mismatch(where or describe_layer(self), *found, self, flow.origin).error()
        batch, *sizes, channels = dims.resolve(dims.parse(self._pattern), bindings)
        lengths = [
            self._length(size, axis) if isinstance(size, int) else None
            for axis, size in enumerate(sizes)
        ]
        if any(length is not None and length < 1 for length in lengths):
            spans = tuple(span for span, _, _ in self._axes)
            raise ShapeError(
                f"{where or describe_layer(self)}: {self._size_name} spans {dims.show(spans)}, "
                f"which with this padding leaves no output from {dims.show(tuple(sizes))}"
            )
        return batch, *lengths, self._channels[1] if self._channels else channels

    def _length(self, size: int, axis: int) -> int:
        _, stride, reach = self._axes[axis]
        return (size - reach - 1) // stride + 1

    def _slide_mask(self, mask: Array, axis: int) -> Array:
        _, stride, reach = self._axes[axis]
        if stride > 1:  # else where the windows fall would depend on the amount of padding
            require_padding_last(self, mask)
        return shortened(mask, reach)[:, ::stride]


def require_padding_last(layer: object, mask: Array) -> None:
    require(
        mask[:, 1:] <= mask[:, :-1],
        f"{type(layer).__name__} has a stride, so the mask's padding must come after the data",
    )


def shortened(mask: Array, by: int) -> Array:
    """Each run of real positions along axis 1, shorter at its end; longer if `by` is negative."""
    if by < 0:
        return ~shortened(~np.pad(mask, [(0, 0), (-by, -by)] + [(0, 0)] * (mask.ndim - 2)), -by)
    for _ in range(by):
        mask = mask[:, :-1] & mask[:, 1:]
    return mask
