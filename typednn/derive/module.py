"""`Module`: a layer that writes only its forward pass."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar, overload

import numpy as np

from typednn.core.annotations import Array
from typednn.core.calls import current_hook, describe_layer, hooked, parts_of, standing_at
from typednn.core.checked import with_arrays_checked
from typednn.core.dispatch import recorder, setting
from typednn.core.errors import ShapeError
from typednn.core.hints import signature_of
from typednn.core.nodes import is_array
from typednn.core.record import label, record
from typednn.core.structure import structure_of
from typednn.core.tree import leaves, map_arrays
from typednn.derive.level import apply
from typednn.derive.recording import DerivedCache, gradients, recorded
from typednn.derive.reverse import Next
from typednn.derive.scope import Scope, marking_only
from typednn.derive.sublayers import Derived, is_frozen, recorded_module
from typednn.graph.primitives import Custom
from typednn.graph.tape import Tape
from typednn.layers.calls import (
    caches_are_kept,
    keeping_caches,
    output_mask,
    require_same_positions,
)
from typednn.layers.context import Context
from typednn.layers.protocol import in_precision, prepared

Output = TypeVar("Output", covariant=True)


class _Callable(Protocol[Output]):
    def __call__(self, x: Any, ctx: Context, /) -> Output: ...


class _CallableAlone(Protocol[Output]):
    def __call__(self, x: Any, /) -> Output: ...


@record
class Postponed:
    """The cache of a call that was not expected to need one."""

    x: object
    ctx: Context


@record
class Module(Derived):
    """A subclass is a `@record` that writes `__call__(self, x, ctx)`, and gets the rest derived.

    Once trained on data frames, it has their `columns`, as a `Sequential` does.
    """

    _: KW_ONLY
    columns: dict[str, tuple[str, ...]] | None = label()

    _annotated_method: ClassVar[str] = "__call__"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if written := vars(cls).keys() & {"forward", "backward"}:
            raise TypeError(
                f"{cls.__name__} is a Module, so it writes __call__ and gets {min(written)}. "
                "For a backward of your own, write a record that is no Module."
            )
        if "__init__" in vars(cls) and "__dataclass_fields__" not in vars(cls):
            raise TypeError(
                f"{cls.__name__} is a Module, so it has no __init__: put @tn.record above it, "
                "declare its layers and arrays as fields, and draw them in a static method"
            )
        home = next((base for base in cls.__mro__ if "__call__" in vars(base)), None)
        if home is cls or (home and not issubclass(home, Module)):
            cls.__call__ = _as_a_layer(vars(home)["__call__"])  # type: ignore[method-assign]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if "__dataclass_fields__" not in vars(cls) and inspect.get_annotations(cls):
            raise TypeError(f"{cls.__name__} declares fields, so put @tn.record above it")
        return super().__new__(cls)

    @overload
    def forward(self: _Callable[Output], x: Any, ctx: Context) -> tuple[Output, object]: ...
    @overload
    def forward(self: _CallableAlone[Output], x: Any, ctx: Context) -> tuple[Output, object]: ...
    def forward(self: Any, x: Any, ctx: Context) -> tuple[Any, object]:
        if not callable(self):
            raise TypeError(f"{type(self).__name__} is a Module, so it needs a method __call__")
        if caches_are_kept():
            y, cache = _recorded_call(self, x, ctx)
        else:
            y, cache = self(x, ctx), Postponed(x, ctx)
        if ctx.mask is not None and type(self).output_mask is Module.output_mask:
            _require_default_mask(self, ctx.mask, x, y)
        return y, cache

    def backward(self, cache: object, grad: Any) -> tuple[Any, Self]:
        if isinstance(cache, Postponed):
            cache = _recorded_call(self, cache.x, cache.ctx)[1]
        steps: Any = getattr(cache, "steps", None)
        if not isinstance(cache, DerivedCache):
            raise TypeError("this cache is another layer's: pass the one that forward returned")
        given, seeds = leaves(grad), []
        for leaf in steps.results.leaves:
            seed = given.get(leaf.path) if leaf.dtype.kind == "f" else None
            if leaf.dtype.kind == "f" and (shape := getattr(seed, "shape", None)) != leaf.shape:
                raise ShapeError(
                    f"{describe_layer(self)}.backward: grad{'.' * bool(leaf.path)}{leaf.path} has "
                    f"shape {shape}, but the output had {leaf.shape}"
                )
            seeds.append(seed if seed is None else seed.astype(leaf.dtype, copy=False))
        with marking_only():
            grads, grad_x = gradients(steps, cache.values, seeds)  # type: ignore[arg-type]
        # As from `Embedding`, the gradient of whole numbers is zero in floats.
        floats = structure_of(self).precision or np.float32
        return map_arrays(lambda g: g if g.dtype.kind == "f" else g.astype(floats), grad_x), grads

    def output_mask(self, mask: Array) -> Array | None:
        """By default, what its layers make of the mask in the order of its fields."""
        return functools.reduce(lambda m, part: output_mask(part[1], m), parts_of(self), mask)  # type: ignore[arg-type,return-value]


def _recorded_call(module: Any, x: Any, ctx: Context) -> tuple[Any, object]:
    def run(traced: Any, x: Any) -> Any:
        with setting(recorded_module, traced), marking_only():
            return standing_at("", lambda copy: copy(x, ctx), traced)

    y, trail = recorded(run, module, x)
    return y, DerivedCache(*trail)


def _require_default_mask(module: Any, mask: Array, x: Any, y: Any) -> None:
    if (guess := module.output_mask(mask)) is mask:
        require_same_positions(module, mask, x, y)
    elif any(guess.shape != array.shape[:-1] for array in leaves(y).values()):
        raise ShapeError(
            f"{describe_layer(module)}: its layers would turn the mask into {guess.shape}, which "
            "does not fit its output. Give it a method output_mask(self, mask)."
        )


def _as_a_layer(function: Callable[..., Any]) -> Callable[..., Any]:
    """`__call__`, on the input and the context that a layer is given."""
    checked = with_arrays_checked(function)
    parameters = list(signature_of(function).parameters.values())
    first, others = next(iter(parameters[1:]), None), parameters[2:]
    is_open = first is not None and first.kind is first.VAR_POSITIONAL
    slot = _Slot(1, "ctx") if is_open else _slot_for_context(others)

    @functools.wraps(checked)
    def call_module(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not args and first and first.name in kwargs:
            args = (kwargs.pop(first.name),)
        return _call(call_module.__wrapped__, self, slot, list(args), kwargs)

    return call_module


class _Slot(NamedTuple):
    place: int | None  # among the arguments, unless it is only a keyword
    name: str


def _slot_for_context(others: list[inspect.Parameter]) -> _Slot | None:
    """Among the parameters after the input."""
    for place, p in enumerate(others, 1):
        is_bare = len(others) == 1 and p.default is p.annotation is p.empty
        is_named = p.name == "ctx" or re.search(r"\bContext\b", str(p.annotation))
        if p.kind is not p.VAR_KEYWORD and (is_bare or is_named):
            return _Slot(None if p.kind is p.KEYWORD_ONLY else place, p.name)
    return None


def _call(
    function: Callable[..., Any],
    module: Any,
    slot: _Slot | None,
    args: list[Any],
    kwargs: dict[str, Any],
) -> Any:
    """The first argument is the input. A context is supplied if it is missing, and dropped if
    `function` has no `slot` for it."""
    if not args or isinstance(args[0], Context):
        return function(module, *args, **kwargs)
    place, name = slot or (None, "ctx")
    at = next((i for i, arg in enumerate(args) if isinstance(arg, Context)), None)
    is_keyword = isinstance(kwargs.get(name), Context | None)
    ctx = args.pop(at) if at is not None else kwargs.pop(name, None) if is_keyword else None
    outer = current_hook()
    x, ctx = prepared(module, args[0], ctx)
    if isinstance(outer, Scope):
        ctx = outer.for_a_call(x, ctx)
    args[0] = map_arrays(lambda array: array.copy(), x)  # which it may write to
    if at is not None and (at == place or (at > 1 and not slot)):
        args.insert(at, ctx)
    elif slot and is_keyword and (place is None or len(args) <= place):
        kwargs[name] = ctx
    scope = Scope(ctx)
    scope.context(args[0], ctx)
    with hooked(scope), keeping_caches(True):
        y = in_precision(structure_of(module).precision, function(module, *args, **kwargs))
    if isinstance(outer, Scope):
        outer.note_mask(module, ctx, y)
    return y


def update_state(owner: object, /, **fields: Any) -> None:
    """In `__call__`, give the next values of fields whose role is "state".

    They come back among the gradients; the running call goes on seeing the present ones.
    """
    roles = {leaf.path: leaf.role for leaf in structure_of(owner).leaves}
    pairs: list[tuple[Any, Any]] = []
    for name, value in fields.items():
        old = leaves({name: getattr(owner, name, None)})
        paths = [name + path.removeprefix(f"[{name!r}]") for path in old]
        if not paths or any(roles.get(path) != "state" for path in paths):
            raise TypeError(
                f'{type(owner).__name__}.{name} is no array with tn.field(role="state"), so '
                "update_state cannot set it"
            )
        new = leaves({name: value if leaves(value) else np.asarray(value)})
        for shown, (path, array) in zip(paths, old.items()):
            if not is_array(new.get(path)) or new[path].shape != array.shape:
                raise ShapeError(
                    f"{describe_layer(owner)}: {shown} has shape {array.shape}, but its next value "
                    f"has {getattr(new.get(path), 'shape', None)}"
                )
            pairs.append((array, new[path].astype(array.dtype, casting="same_kind")))
    tape = recorder.get()
    if pairs and isinstance(tape, Tape) and tape.is_differentiated and not is_frozen():
        olds, news = zip(*pairs)
        apply(Custom(_next_values, 0, len(pairs), has_state=True), [*olds, *news])


def _next_values(grads: Any, results: Any, sources: Any, extras: list[Any]) -> list[Any]:
    return list(map(Next, extras))
