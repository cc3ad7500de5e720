"""Reading and replacing the arrays in a tree of records, tuples, lists and dictionaries."""

import copy
import dataclasses
import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from typednn.core.annotations import Array
from typednn.core.errors import ShapeError
from typednn.core.gradients import marked, next_state
from typednn.core.memo import Memo
from typednn.core.nodes import children, is_array, is_record, is_same_class, walk
from typednn.core.record import assemble_marked
from typednn.core.structure import Structure, structure_of
from typednn.core.switch import checks

T = TypeVar("T")

_marked_layouts: Memo[tuple[Structure, int], Structure] = Memo(512)


def leaves(tree: object) -> dict[str, Array]:
    """Every array in `tree` by its path, such as "layers[0].weight", in field order."""
    return {path.lstrip("."): node for path, node in walk(tree) if is_array(node)}


def map_leaves(function: Callable[..., ArrayLike], tree: T, *others: T) -> T:
    """A tree of the same type, with `function` applied to the matching arrays of all the trees.

    The frozen weights and running statistics that `backward` returns beside its gradients are no
    gradients, and pass through as they are.
    """

    def mapped() -> T:
        result: T = map_with_path(lambda _, *xs: function(*xs), tree, others, spares_state=True)
        return result

    try:
        return mapped()
    except ShapeError as error:
        # A stack of records, as `vmap` takes and gives, does not fit their annotations.
        with checks(False):
            result = mapped()
        pairs = zip(structure_of(tree).leaves, structure_of(result).leaves)
        is_stacked = all(new.shape[1:] == old.shape != new.shape for old, new in pairs)
        was_stacked = any(is_record(x) and not x._signature.verified for _, x in walk(tree))
        if is_stacked or was_stacked:
            return result
        raise error from None


def map_arrays(function: Callable[[Array], ArrayLike], tree: T) -> T:
    """`map_leaves` that spares no array."""
    result: T = map_with_path(lambda _, array: function(array), tree, ())
    return result


def with_arrays(tree: Any, arrays: Iterable[Array]) -> Any:
    """`tree` with other arrays, which may have other shapes, in the order of `tn.leaves`."""
    remaining = iter(arrays)
    return map_arrays(lambda _: next(remaining), tree)


def in_native_order(tree: T) -> T:
    """Compiled code reads bytes as this processor does."""
    if structure_of(tree).is_native:
        return tree
    return map_arrays(lambda x: x.astype(x.dtype.newbyteorder("="), copy=False), tree)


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


def map_with_path(
    function: Callable[..., Any], tree: Any, others: Any, path: str = "", spares_state: bool = False
) -> Any:
    """Rebuild `tree` from `function(path, array, *matching_arrays)`."""
    if is_array(tree) and all(map(is_array, others)):
        return function(path.lstrip("."), tree, *others)
    parts = children(tree)
    matching = [dict(children(other) or ()) for other in others]
    for other, other_parts in zip(others, matching):
        if (
            is_array(tree) != is_array(other)
            or other_parts.keys() != dict(parts or ()).keys()
            or (is_record(tree) and not is_same_class(type(tree), type(other)))
        ):
            if not is_record(tree) and not leaves((tree, *others)):  # settings are the first's
                return tree
            raise ShapeError(
                f"the trees differ at {path.lstrip('.') or 'the top'}: "
                f"{_outline(tree)} against {_outline(other)}"
            )
    if parts is None:
        return tree
    mark, state = next_state(tree, *others) if is_record(tree) else (0, {})
    values = [
        state[step]
        if spares_state and step in state
        else map_with_path(function, child, [x[step] for x in matching], path + step, spares_state)
        for step, child in parts
    ]
    return assemble_marked(type(tree), values, mark) if mark else with_children(tree, values)


def all_marked(tree: T, mark: int) -> T:
    """`tree` as gradients, or as a model. Each structure is marked once."""
    layout = structure_of(tree)
    if not layout.has_state:
        return tree
    other = _marked_layouts.get((layout, mark)) or _marked_layouts.remember(
        (layout, mark), structure_of(_with_marks(tree, mark))
    )
    result: T = tree if other is layout else other.build(layout.flatten(tree))
    return result


def _with_marks(node: Any, mark: int) -> Any:
    parts = children(node)
    if parts is None:
        return node
    return marked(with_children(node, [_with_marks(child, mark) for _, child in parts]), mark)


def in_order_of(template: Any, tree: Any) -> Any:
    """`tree`, with the keys of its dictionaries in the order that they have in `template`."""
    if isinstance(tree, dict) and isinstance(template, dict) and tree.keys() == template.keys():
        tree = {key: tree[key] for key in template}
    parts, models = children(tree), dict(children(template) or ())
    if parts is None:
        return tree
    return with_children(tree, [in_order_of(models.get(step), child) for step, child in parts])


def _outline(node: Any) -> str:
    if is_array(node):
        return "an array"
    return type(node).__name__ + (f" of {len(node)}" if hasattr(node, "__len__") else "")


def with_children(node: Any, values: list[Any]) -> Any:
    if is_record(node):
        return assemble_marked(type(node), values, node._signature.mark)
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
