"""`vmap`: a function of one example, on many."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from typednn.core.dispatch import is_tracing
from typednn.core.errors import ShapeError, TraceError
from typednn.core.nodes import children, is_array
from typednn.core.structure import structure_of
from typednn.core.switch import checks
from typednn.core.tree import with_arrays
from typednn.derive.batching import batched, batched_nodes, map_graph
from typednn.graph.capture import FOREIGN
from typednn.graph.node import Node, placeholder
from typednn.graph.tape import record_graph, run_traced, supported
from typednn.graph.tracer import Memory, Tracer, lift, require_plain

P = ParamSpec("P")
R = TypeVar("R")


def vmap(function: Callable[P, R], in_axes: Any = 0, out_axes: Any = 0) -> Callable[P, R]:
    """`function` for each index along an axis of its arguments, with the results stacked.

    `in_axes` is that axis, None for what all share, or a tuple of those for the arguments, which
    may go on into their trees. `out_axes` is the same for the result. Keywords are mapped along
    their first axis.
    """

    @functools.wraps(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        layout = structure_of((args, kwargs))
        arrays = list(map(require_plain, layout.flatten((args, kwargs))))
        axes = _axes(in_axes, args, "in_axes") + _axes(0, kwargs, "in_axes")
        moved = {i: _first(arrays[i], axis) for i, axis in enumerate(axes) if axis is not None}
        size = _common_length({layout.leaves[i].path[3:]: len(x) for i, x in moved.items()})
        # Shared arrays are symbolic too, as under `jit`, so that mapped ones can index them.
        taken = moved if is_tracing() else dict(enumerate(arrays)) | moved
        inputs = [placeholder(x.shape[i in moved :], supported(x.dtype)) for i, x in taken.items()]
        for index, node in zip(taken, inputs):
            node.value = None if index in moved else np.asarray(arrays[index])
            arrays[index] = Tracer(node, Memory(writable=False), is_scalar=not node.shape)
        result: Any = None

        def run() -> list[Node]:
            nonlocal result
            given, named = with_arrays((args, kwargs), arrays)
            result = run_traced(functools.partial(function, *given, **named))
            result = np.asarray(result) if type(result) in (bool, int, float) else result
            return list(map(lift, structure_of(result).flatten(result)))

        graph, closure = record_graph(inputs, run)
        if closure and not is_tracing():
            raise TraceError(FOREIGN)
        flags = [index in moved for index in taken] + [False] * len(closure)
        given = [*taken.values(), *map(Tracer, closure)]
        found = map_graph(graph, given, flags, size, [False] * len(graph.outputs))
        varying = batched_nodes(graph, flags)
        outputs = [
            _stacked(x, node in varying, size, axis)
            for x, node, axis in zip(found, graph.outputs, _axes(out_axes, result, "out_axes"))
        ]
        with checks(False):  # a record's annotations are those of one example
            return with_arrays(result, outputs)

    return mapped


def _axes(given: Any, tree: Any, name: str) -> list[Any]:
    """One for each array."""
    if given is None or isinstance(given, int | np.integer):
        return [given] * len(structure_of(tree).leaves)
    axes, parts = dict(children(given) or ()), children(tree) or ()
    if isinstance(given, tuple | list) and isinstance(tree, tuple | list):
        axes = dict(zip((step for step, _ in parts), given)) if len(given) == len(tree) else {}
    if is_array(tree) or not axes or axes.keys() != dict(parts).keys():
        raise ValueError(
            f"{name} must be an axis, None, or one of those for each part, not {given}"
        )
    return [axis for step, part in parts for axis in _axes(axes[step], part, name)]


def _first(x: Any, axis: int) -> Any:
    if not -x.ndim <= axis < x.ndim:
        raise ShapeError(
            f"vmap cannot map an array of shape {x.shape} along axis {axis}: "
            "give None in in_axes for an argument that all examples share"
        )
    return np.moveaxis(x, axis, 0)


def _common_length(lengths: dict[str, int]) -> int:
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"arguments{path} has {n}" for path, n in lengths.items())
        raise ShapeError(
            f"vmap needs mapped axes of one length, but {found or 'no array is mapped'}. "
            "Give None in in_axes for an argument that all examples share."
        )
    return next(iter(lengths.values()))


def _stacked(x: Any, varies: bool, size: int, axis: int | None) -> Any:
    if axis is None:
        if varies:
            raise ValueError("out_axes is None for a result that differs between the examples")
        return x.copy()
    whole = batched(x, varies, size)
    return np.moveaxis(whole, 0, normalize_axis_index(axis, whole.ndim)).copy()
