"""What a module or a differentiated function does for the layers that it calls, as `Sequential`
does for its own: each call gets a random key and a mask of its own."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from typednn.core.annotations import Array
from typednn.core.calls import Call, Hook, current_hook, describe_layer, hooked
from typednn.core.errors import ShapeError
from typednn.core.nodes import is_array, walk
from typednn.core.record import replace
from typednn.derive.sublayers import marked_forward
from typednn.layers.calls import output_mask
from typednn.layers.context import Context
from typednn.layers.masks import real_rows
from typednn.ops.random import fold_in
from typednn.ops.scan import scan_length


class Marking(Hook):
    """Further in, layers look after their own parts, and only their gradients need a hand."""

    def forward(self, call: Call, function: Callable[..., Any], x: Any, ctx: Any) -> Any:
        if not isinstance(ctx, Context):  # a loss, or a record that is no layer
            return function(call.owner, x, ctx)
        return marked_forward(call, function, x, ctx)


def marking_only() -> contextlib.AbstractContextManager[None]:
    return hooked(Marking())


class Scope(Marking):
    """`ctx` is a module's own; a function has none."""

    def __init__(self, ctx: Context | None = None, name: str = "", times: Any = ()) -> None:
        self.ctx, self._name, self._times = ctx, name, times
        self.clears_padding = ctx is None
        self._uses: Counter[str | None] = Counter()
        self._masks: list[Array] = []  # of the outputs so far
        self._first: tuple[Array, Array] | None = None  # the input, and its mask
        self._by_output: dict[int, tuple[object, Array | None]] = {}  # kept, so that ids stay
        self._mover: object = None  # a layer that has changed the mask, but not its shape

    def forward(self, call: Call, function: Callable[..., Any], x: Any, ctx: Any) -> Any:
        if isinstance(ctx, Context):
            ctx = self.for_a_call(x, ctx)
        with marking_only():
            result = super().forward(call, function, x, ctx)
        if isinstance(ctx, Context):
            self.note_mask(call.owner, ctx, call.output(result))
        return result

    def for_a_call(self, x: Any, ctx: Context) -> Any:
        ctx = self.context(x, ctx)
        earlier = self._uses[ctx.path]
        self._uses[ctx.path] += 1
        # A function's first call is as it would be if nothing were differentiated.
        if not isinstance(ctx.key, np.ndarray) or not (earlier or self.ctx or self._name):
            return ctx
        ctx = replace(ctx, key=self.key(ctx.key)) if self._times else ctx
        return ctx.child(f"{self._name}call {earlier}")

    def note_mask(self, layer: object, ctx: Context, y: object) -> None:
        if ctx.mask is None:
            return
        mask = output_mask(layer, ctx.mask)
        self._by_output[id(y)] = y, mask
        if mask is not ctx.mask and mask is not None:
            self._masks.append(mask)
            if mask.shape == ctx.mask.shape and any(_has_own_rule(x) for _, x in walk(layer)):
                self._mover = layer

    def context(self, x: Any, ctx: Any) -> Any:
        """With the mask that fits `x`, which an earlier layer may have changed."""
        ctx = self.ctx if ctx is None else ctx
        if not isinstance(ctx, Context) or (mask := ctx.mask) is None or not is_array(x):
            return ctx
        if self._first is None:
            self._first = self._by_output[id(x)] = x, mask
        first, first_mask = self._first
        if self._mover and mask is first_mask:
            return ctx.with_mask(self._mask_of(x))
        positions = x.shape[:-1] if x.dtype.kind == "f" else x.shape
        if mask.shape == positions[: mask.ndim]:
            return ctx
        if fitting := [m for m in self._masks[::-1] if m.shape == positions[: m.ndim]]:
            return ctx.with_mask(max(fitting, key=np.ndim))
        # An input may have one number for each position, and so no axis of features.
        is_like_input = first.dtype.kind == "f" and first.shape == first_mask.shape == x.shape
        is_pooled = positions == mask.shape[:1] and not is_like_input
        return ctx.with_mask(real_rows(mask)) if is_pooled else ctx

    def _mask_of(self, x: Array) -> Array | None:
        """Where shapes cannot tell. A copy counts as the caller's own choice from then on."""
        if id(x) not in self._by_output:
            raise ShapeError(
                f"{describe_layer(self._mover)} has moved the padding, so the mask of an array "
                "computed since is in doubt: give the next layer ctx.with_mask(mask.copy()), "
                "with the mask from tn.output_mask or ctx.mask"
            )
        mask = self._by_output[id(x)][1]
        return mask if mask is None else mask.copy()

    def key(self, key: Any) -> Any:
        return functools.reduce(fold_in, self._times, key)

    def over_time(self, step: Callable[..., Any], inputs: Any) -> tuple[Callable[..., Any], Any]:
        """A traced loop runs its body once, so the step's number must be part of the key."""
        name = f"{self._name}loop {self._uses[None]} "
        self._uses[None] += 1

        def timed(carry: Any, now: tuple[Any, Any]) -> Any:
            with hooked(Scope(self.ctx, name, (*self._times, now[0]))):
                return step(carry, now[1])

        return timed, (np.arange(scan_length(inputs), dtype=np.uint32), inputs)


def _has_own_rule(layer: object) -> bool:
    return hasattr(layer, "output_mask") and not layer.output_mask.__module__.startswith("typednn.")


def for_a_function() -> contextlib.AbstractContextManager[None]:
    """Within a module or another such function, it goes on with that one's count of calls."""
    hook = current_hook()
    return hooked(hook if isinstance(hook, Scope) else Scope())
