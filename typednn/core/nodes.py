"""The containers that trees are made of: records, dataclasses, tuples, lists and dictionaries."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard, TypeVar

import numpy as np
from typing_extensions import get_protocol_members

T = TypeVar("T")
_members = functools.cache(get_protocol_members)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def is_record(value: object) -> bool:
    return hasattr(type(value), "_field_names")


def is_layer(value: object) -> bool:
    return dataclasses.is_dataclass(type(value)) and hasattr(value, "forward")


def offers(value: object, protocol: Callable[..., T]) -> TypeGuard[T]:
    """From Python 3.12 on, `isinstance` would miss what a wrapper passes on by `__getattr__`."""
    return all(hasattr(value, name) for name in _members(protocol))


def is_same_class(a: type, b: type) -> bool:
    """A notebook's cell that runs again defines its classes anew, and older objects live on."""
    return a is b or (a.__qualname__ == b.__qualname__ and a.__module__ == b.__module__)


def children(node: Any) -> list[tuple[str, Any]] | None:
    """Each child with the text that reaches it, such as ".bias" or "[0]"; None for a leaf."""
    if dataclasses.is_dataclass(type(node)):
        return [(f".{f.name}", getattr(node, f.name)) for f in dataclasses.fields(node)]
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return [(f".{name}", item) for name, item in zip(node._fields, node)]
    if isinstance(node, tuple | list):
        return [(f"[{index}]", item) for index, item in enumerate(node)]
    if isinstance(node, dict):
        return [(f"[{key!r}]", item) for key, item in node.items()]
    return None


def walk(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every node of a tree with its path, parents first."""
    yield path, node
    for step, child in children(node) or ():
        yield from walk(child, path + step)


def path_to(root: Any, target: Any) -> str | None:
    return next((path for path, node in walk(root) if node is target), None)
