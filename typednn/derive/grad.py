"""`grad` and `value_and_grad`."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, overload

import numpy as np

from typednn.core.annotations import Array
from typednn.core.dispatch import is_tracing
from typednn.core.nodes import children, is_array, is_record
from typednn.core.tree import with_children
from typednn.core.verify import describe
from typednn.derive.recording import gradients, recorded
from typednn.derive.scope import for_a_function, marking_only
from typednn.graph.primitives import Constant
from typednn.graph.tape import DTYPES, emit
from typednn.graph.tracer import Tracer

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
Aux = TypeVar("Aux")
Numbers = int | tuple[int, ...]


@overload
def value_and_grad(
    function: Callable[Concatenate[T, P], R], *, has_aux: bool = False
) -> Callable[Concatenate[T, P], tuple[R, T]]: ...
@overload
def value_and_grad(
    function: Callable[P, R], argnums: Numbers, has_aux: bool = False
) -> Callable[P, tuple[R, Any]]: ...
def value_and_grad(
    function: Callable[..., Any], argnums: Numbers = 0, has_aux: bool = False
) -> Any:
    """A function that returns `function`'s result, which is one number, and its gradient.

    That is by the argument at `argnums`, any tree of arrays, or by a tuple of such. With `has_aux`,
    the result is a pair, whose second part is passed on: `(value, aux), grads`.
    """
    places = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    @functools.wraps(function)
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        chosen = [_differentiable(args, place) for place in places]
        if len({place % len(args) for place in places}) < len(places):
            raise ValueError(f"argnums names an argument twice: {argnums}")

        is_nested = is_tracing()

        def run(*traced: Any) -> Any:
            given = [x if is_nested else _symbolic(x) for x in args]
            for place, tree in zip(places, traced):
                given[place] = tree
            return _checked_result(function(*given, **kwargs), has_aux)

        with for_a_function():
            result, trail = recorded(run, *chosen)
        with marking_only():
            grads = gradients(*trail, [np.ones((), trail.steps.results.leaves[0].dtype)])
        grads = tuple(map(_in_the_form_of, chosen, grads))
        return result, grads[0] if isinstance(argnums, int) else grads

    return with_gradient


@overload
def grad(
    function: Callable[Concatenate[T, P], object], *, has_aux: Literal[False] = False
) -> Callable[Concatenate[T, P], T]: ...
@overload
def grad(
    function: Callable[Concatenate[T, P], tuple[object, Aux]], *, has_aux: Literal[True]
) -> Callable[Concatenate[T, P], tuple[T, Aux]]: ...
@overload
def grad(
    function: Callable[P, object], argnums: Numbers, has_aux: bool = False
) -> Callable[P, Any]: ...
def grad(function: Callable[..., Any], argnums: Numbers = 0, has_aux: bool = False) -> Any:
    """`value_and_grad` without the value. With `has_aux`, it returns `grads, aux`."""
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, grads = both(*args, **kwargs)
        return (grads, result[1]) if has_aux else grads

    return gradient


def _differentiable(args: tuple[Any, ...], place: int) -> Any:
    if not -len(args) <= place < len(args):
        raise TypeError(f"the gradient is by argument {place}, but {len(args)} came by position")
    tree = _with_scalars(args[place])
    _require_floats(tree, f"argument {place}")
    return tree


def _require_floats(tree: Any, path: str) -> None:
    """Anything else would come back as zeros, or as itself. A record may have settings."""
    if is_record(tree) or tree is None or (is_array(tree) and tree.dtype.kind == "f"):
        return
    if (parts := children(tree)) is None:
        raise TypeError(f"a gradient is by floats, but {path} is {describe(tree)}")
    for step, part in parts:
        _require_floats(part, path + step)


def _symbolic(x: Any) -> Any:
    """As under `jit`, so that `np.zeros_like(x)` can take what is differentiated."""
    is_numeric = type(x) is np.ndarray and x.dtype in DTYPES
    return Tracer(emit(Constant(x), (), x.shape, x.dtype)).frozen() if is_numeric else x


def _with_scalars(tree: Any) -> Any:
    """Python's floats count as arrays, except in a record, where they are settings."""
    parts = None if is_record(tree) else children(tree)
    if parts is None:
        return np.float64(tree) if type(tree) is float else tree
    return with_children(tree, [_with_scalars(child) for _, child in parts])


def _checked_result(result: Any, has_aux: bool) -> Any:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(f"with has_aux, the result must be (value, aux), but is {describe(result)}")
    value = _with_scalars(result[0] if has_aux else result)
    if not (is_array(value) and value.shape == () and value.dtype.kind == "f"):
        advice = "pass has_aux=True" if isinstance(value, tuple) else "take its sum, or use vmap"
        raise TypeError(
            f"a gradient is of one float, but the result is {describe(value)}: {advice}"
        )
    return (value, result[1]) if has_aux else value


def _in_the_form_of(argument: object, grad: Array) -> Any:
    return grad[()] if isinstance(argument, np.generic) else grad
