"""A layer's own `backward` as the gradient of its `forward`, inside differentiated code."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from typednn.core.calls import Call, describe_layer, hooked, running, standing_at
from typednn.core.dispatch import Symbolic, recorder, setting
from typednn.core.errors import ShapeError, TraceError
from typednn.core.freeze import freeze
from typednn.core.nodes import is_array
from typednn.core.record import BUILT_IN_TYPES
from typednn.core.structure import Structure, structure_of
from typednn.core.tree import leaves
from typednn.derive.level import apply
from typednn.derive.recording import is_trained, rebuilt
from typednn.derive.reverse import Next
from typednn.graph.primitives import Constant, Custom
from typednn.graph.tape import Tape, emit, forgive, refuse
from typednn.graph.tracer import Tracer, tracers_in
from typednn.layers.calls import backward_part, keeping_caches
from typednn.layers.container import Container
from typednn.layers.context import Context
from typednn.layers.structure import Frozen

# The traced copy of the module whose `backward` will walk these calls, and so can name them.
recorded_module: ContextVar[object] = ContextVar("typednn.module", default=None)


class Derived:
    """A layer whose `forward` is differentiable as it stands."""


def is_frozen() -> bool:
    return any(isinstance(call.owner, Frozen) for call in running())


def marked_forward(call: Call, function: Callable[..., Any], x: Any, ctx: Context) -> Any:
    layer, tape = call.owner, recorder.get()
    if not (isinstance(tape, Tape) and tape.is_differentiated and hasattr(layer, "backward")):
        return function(layer, x, ctx)
    sources = structure_of((layer, x)).flatten((layer, x))
    has_values = tape.is_eager and tape.parent is None
    is_wiring = type(layer) in BUILT_IN_TYPES and isinstance(layer, Container)
    if isinstance(layer, Derived) or not any(isinstance(x, Symbolic) for x in sources):
        return function(layer, x, ctx)
    # Called as `layer(x, ctx)`, nobody sees the cache, so nothing can differentiate it.
    if (
        has_values
        and call.caller
        and call.caller.owner is layer
        and call.caller.method == "__call__"
    ):
        return _on_values(call, function, x, ctx)
    if is_wiring and not isinstance(layer, Frozen):
        return function(layer, x, ctx)
    try:
        return _on_the_tape(call, function, x, ctx, tape)
    except TraceError:
        if not has_values:
            raise
    forgive()
    return _on_values(call, function, x, ctx)


def _on_the_tape(call: Call, function: Callable[..., Any], x: Any, ctx: Context, tape: Tape) -> Any:
    layer, start = call.owner, len(tape.nodes)
    known = {x.node for x in tracers_in((layer, x))}
    copied = rebuilt(structure_of(x), structure_of(x).flatten(x))  # which it may write to
    with keeping_caches(True):
        result = function(layer, copied, ctx)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        return result  # for its caller to refuse
    y, cache = result
    known.update(tape.nodes[start:])
    if any(arg.is_active and arg not in known for node in tape.nodes[start:] for arg in node.args):
        raise TraceError(
            f"{describe_layer(layer)} reads a differentiated array that is neither its input nor "
            "its field, so its backward cannot give that gradient"
        )
    layout = structure_of(cache)
    if layout.unhashable or any(map(_may_hold_arrays, layout.settings)):
        refuse(f"the cache of {describe_layer(layer)}", "use records, tuples or dictionaries")
    return _marked(call, x, y, layout, layout.flatten(cache)), cache


def _may_hold_arrays(setting: object) -> bool:
    is_plain = isinstance(setting, bool | int | float | str | np.dtype | type | slice)
    return not (setting is None or is_plain or type(setting).__module__.startswith("typednn."))


def _on_values(call: Call, function: Callable[..., Any], x: Any, ctx: Context) -> Any:
    """As `sequential` runs it on NumPy, which takes code that cannot be traced too."""
    layout = structure_of((call.owner, x, ctx))
    arrays: list[Any] = layout.flatten((call.owner, x, ctx))
    real = rebuilt(layout, [a.node.value if type(a) is Tracer else a for a in arrays])
    with setting(recorder, None), hooked(None), keeping_caches(True):
        y, cache = standing_at("", function, *real)
    held: Any = [cache]  # in a list, as it may be None
    return _marked(call, x, y, None, [Tracer(emit(Constant(held), (), (), bool))]), cache


def _marked(call: Call, x: Any, y: Any, cache: Structure | None, extras: list[Any]) -> Any:
    layer, results = call.owner, structure_of(y)
    inputs = structure_of((layer, x))
    place = recorded_module.get() and call.path_in(recorded_module.get())
    op = Custom(
        _Backward(inputs, results, cache, place if isinstance(place, str) else None),
        len(results.leaves),
        len(inputs.leaves),
        structure_of(layer).has_state and not is_frozen(),
    )
    outputs = apply(op, [*results.flatten(y), *inputs.flatten((layer, x)), *extras])
    return rebuilt(results, outputs)


class _Backward(NamedTuple):
    inputs: Structure  # of the layer and its input
    results: Structure
    cache: Structure | None  # or else it is held whole
    place: str | None

    def __call__(self, grads: Any, results: Any, sources: Any, extras: Any) -> list[Any]:
        layer, _ = self.inputs.build(list(map(freeze, sources)))
        cache = extras[0][0] if self.cache is None else self.cache.build(list(map(freeze, extras)))
        grad = rebuilt(self.results, grads)
        if self.place is None:
            grad_x, grad_layer = backward_part(layer, cache, grad)
        else:
            grad_x, grad_layer = standing_at(self.place, backward_part, layer, cache, grad)
        found, gradients = leaves((grad_layer, grad_x)), []
        for leaf, old in zip(self.inputs.leaves, sources):
            new: Any = found.get(leaf.path)
            if leaf.role == "state" and leaf.path.startswith("[0]"):
                gradients.append(None if _is_same(new, old) else Next(new.astype(leaf.dtype)))
            elif not is_trained(leaf):
                gradients.append(None)
            elif is_array(new) and new.shape == leaf.shape:
                gradients.append(new.astype(leaf.dtype, copy=False))
            else:
                name = leaf.path[3:].lstrip(".") if leaf.path.startswith("[0]") else "its input"
                raise ShapeError(
                    f"{type(layer).__name__}.backward must give a gradient of shape {leaf.shape} "
                    f"for {name}, but gives {getattr(new, 'shape', new)}"
                )
        return gradients


def _is_same(new: Any, old: Any) -> bool:
    return new is None or new is old or (type(new) is type(old) is Tracer and new.node is old.node)
