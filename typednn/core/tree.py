"""Reading and replacing the arrays in a tree of records, tuples, lists and dictionaries."""

import copy
import dataclasses
import difflib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from typednn.core.annotations import Array
from typednn.core.errors import ShapeError
from typednn.core.nodes import children, is_array, is_record, walk
from typednn.core.record import assemble

T = TypeVar("T")


def leaves(tree: object) -> dict[str, Array]:
    """Every array in `tree` by its path, such as "layers[0].weight", in field order."""
    return {path.lstrip("."): node for path, node in walk(tree) if is_array(node)}


def map_leaves(function: Callable[..., ArrayLike], tree: T, *others: T) -> T:
    """A tree of the same type, with `function` applied to the matching arrays of all the trees."""
    result: T = map_with_path(lambda _, *arrays: function(*arrays), tree, others)
    return result


def with_leaves(tree: T, replacements: Mapping[str, ArrayLike]) -> T:
    """A copy of `tree` with the arrays at these paths replaced. Shapes and dtypes stay."""
    old = leaves(tree)
    new: dict[str, Array] = {}
    for path, value in replacements.items():
        if path not in old:
            close = difflib.get_close_matches(path, old, n=1)
            advice = f" Did you mean {close[0]!r}?" if close else ""
            raise KeyError(f"{type(tree).__name__} has no array at {path!r}.{advice}")
        array: Any = value if is_array(value) else np.asarray(value)
        if array.shape != old[path].shape:
            raise ShapeError(
                f"{path} has shape {old[path].shape}, but its replacement has {array.shape}"
            )
        new[path] = array.astype(old[path].dtype, casting="same_kind", copy=False)
    result: T = map_with_path(new.get, tree, ())
    return result


def map_with_path(function: Callable[..., Any], tree: Any, others: Any, path: str = "") -> Any:
    """Rebuild `tree` from `function(path, array, *matching_arrays)`."""
    if is_array(tree) and all(map(is_array, others)):
        return function(path.lstrip("."), tree, *others)
    parts = children(tree)
    matching = [dict(children(other) or ()) for other in others]
    for other, other_parts in zip(others, matching):
        if (
            is_array(tree) != is_array(other)
            or other_parts.keys() != dict(parts or ()).keys()
            or (is_record(tree) and type(tree) is not type(other))
        ):
            raise ShapeError(
                f"the trees differ at {path.lstrip('.') or 'the top'}: "
                f"{_outline(tree)} against {_outline(other)}"
            )
    if parts is None:
        return tree
    values = [
        map_with_path(function, child, [other[step] for other in matching], path + step)
        for step, child in parts
    ]
    return with_children(tree, values)


def _outline(node: Any) -> str:
    if is_array(node):
        return "an array"
    return type(node).__name__ + (f" of {len(node)}" if hasattr(node, "__len__") else "")


def with_children(node: Any, values: list[Any]) -> Any:
    if is_record(node):
        return assemble(type(node), values)
    if isinstance(node, dict):
        return dict(zip(node, values))
    if isinstance(node, list):
        return values
    if isinstance(node, tuple):
        return node._make(values) if hasattr(node, "_make") else tuple(values)
    node = copy.copy(node)
    for field, value in zip(dataclasses.fields(node), values):
        object.__setattr__(node, field.name, value)
    return node
