"""The values that users' code reads from outside its arguments: globals, closures and defaults.

A trace bakes them in. Watching them lets a compiled function notice that one has changed, such as
a global that a script anneals between epochs.
"""

import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from random import Random, SystemRandom
from typing import Any, NamedTuple

import numpy as np

from typednn.core.dispatch import Symbolic
from typednn.core.freeze import freeze_array
from typednn.core.nodes import children, is_record
from typednn.core.running import is_our_code

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_NUMBERS = (bool, int, float, complex, str, bytes, type(None), np.generic)
_CONTAINERS = (list, tuple, dict, set, deque)
_BOOKKEEPING = ("_abc_impl", "_array_fields", "_field_names", "_local_names", "_seal")
_MISSING = object()


def _is_users(thing: object) -> bool:
    """Whether it is defined in code that a running script is likely to tinker with."""
    name = getattr(thing, "__name__" if isinstance(thing, types.ModuleType) else "__module__", "")
    if name in sys.builtin_module_names or str(name).partition(".")[0] == "typednn":
        return False
    return not str(getattr(sys.modules.get(name), "__file__", "")).startswith(_INSTALLED)


class Outside:
    """Finds what can be reached by name from some functions and classes, and notes its value."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.generators: list[Any] = []  # sources of randomness
        self.holds_symbolic_array = False
        self._watches: list[tuple[Callable[[], Any], Any]] = []
        self._undo: list[Callable[[], object]] = []
        self._seen: dict[int, object] = {}
        # An object may be handed from function to function, so any name in any of them counts.
        self._names: set[str] = set()
        self._unwatched: list[tuple[object, set[str]]] = []
        for root in roots:
            self._follow(root)
        while self._watch_attributes():
            pass

    def __bool__(self) -> bool:
        return bool(self._watches)

    def is_unchanged(self) -> bool:
        for read, before in self._watches:
            now = read()
            if now is not before and not _matches(now, before):
                return False
        return True

    def restore(self) -> None:
        """Take back what has since been assigned, or put into lists and dictionaries."""
        for undo in self._undo:
            undo()

    def _watch(self, read: Callable[[], Any], write: Callable[[Any], object] | None = None) -> None:
        value = read()
        if value is not _MISSING and not isinstance(value, types.ModuleType):
            self._watches.append((read, _snapshot(value)))
            if write:
                self._undo.append(lambda: read() is value or write(value))
        self._follow(value)

    def _watch_attributes(self) -> bool:
        """Returns whether there were any more, as each may lead to further code and objects."""
        count = len(self._seen)
        for holder, unwatched in list(self._unwatched):
            for name in unwatched & self._names:
                unwatched.remove(name)
                read = partial(getattr, holder, name, _MISSING)
                self._watch(read, partial(setattr, holder, name))
        return len(self._seen) > count

    def _follow(self, value: Any) -> None:
        self.holds_symbolic_array |= isinstance(value, Symbolic)
        if isinstance(value, (*_NUMBERS, np.ndarray, SystemRandom)) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, np.random.Generator | np.random.RandomState | Random):
            self.generators.append(value)
        elif isinstance(value, types.FunctionType):
            self._follow_function(value)
        elif isinstance(value, types.MethodType):
            self._follow((value.__func__, value.__self__))
        elif isinstance(value, property):
            self._follow(value.fget)
        elif isinstance(value, partial):
            self._follow(value.func)
            self._watch(lambda: (value.args, value.keywords))
        elif isinstance(value, type):
            self._follow_class(value)
        elif isinstance(value, _CONTAINERS):
            self._follow_container(value)
        elif is_record(value):
            self._follow((type(value), *(child for _, child in children(value) or ())))
        elif not isinstance(value, types.ModuleType) or _is_users(value):
            self._follow_object(value)

    def _follow_function(self, function: types.FunctionType) -> None:
        self._follow(getattr(function, "__wrapped__", None))
        if is_our_code(function.__code__) or not _is_users(function):
            return
        names = _names_in(function.__code__)
        self._names |= names
        scope = function.__globals__
        for name in names & scope.keys():
            self._watch(partial(scope.get, name, _MISSING), partial(scope.__setitem__, name))
        for cell in function.__closure__ or ():
            self._watch(partial(_contents, cell), partial(setattr, cell, "cell_contents"))
        if function.__defaults__ or function.__kwdefaults__:
            self._watch(lambda: (function.__defaults__, function.__kwdefaults__))

    def _follow_class(self, cls: type) -> None:
        for base in filter(_is_users, cls.__mro__):
            for name, member in vars(base).items():
                if not name.startswith("__") and name not in _BOOKKEEPING:
                    self._watch(
                        partial(vars(base).get, name, _MISSING), partial(setattr, base, name)
                    )
                elif isinstance(member, types.FunctionType) and name != "__init__":
                    self._follow(member)

    def _follow_container(self, container: Any) -> None:
        items = list(container.values() if isinstance(container, dict) else container)
        if type(container) is list:
            self._undo.append(partial(container.__setitem__, slice(None), items))
        elif type(container) is dict:
            self._undo += [container.clear, partial(container.update, dict(container))]
        # A long one is data, though a trace may have added to its end.
        for item in items[-256:]:
            self._follow(item)

    def _follow_object(self, value: Any) -> None:
        kind = type(value)
        self._follow(kind)
        own = getattr(value, "__dict__", {})
        self._follow(own.get("__wrapped__") or getattr(value, "__func__", None))
        # Slots, and class attributes that this instance may come to override.
        inherited = {
            name
            for base in filter(_is_users, kind.__mro__)
            for name, member in vars(base).items()
            if isinstance(member, types.MemberDescriptorType) or not hasattr(member, "__get__")
        }
        self._unwatched.append((value, inherited | own.keys()))


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return _MISSING


def _names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that `code` uses, and its strings, which `getattr` may take."""
    inner = (_names_in(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return {*code.co_names, *(x for x in code.co_consts if isinstance(x, str))}.union(*inner)


class _Contents(NamedTuple):
    kind: type
    items: list[Any]


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _snapshot(value: Any) -> Any:
    if isinstance(value, _CONTAINERS):
        return _Contents(type(value), list(map(_snapshot, _items(value))))
    if issubclass(type(value), np.ndarray) and not value.dtype.hasobject:
        return freeze_array(value)  # one that is frozen already needs no copy and no comparing
    return value


def _matches(now: Any, before: Any) -> bool:
    if now is before:
        return True
    if type(before) is _Contents:
        items = _items(now) if type(now) is before.kind else None
        return (
            items is not None
            and len(items) == len(before.items)
            and all(map(_matches, items, before.items))
        )
    if issubclass(type(now), np.ndarray) and type(before) is np.ndarray:
        is_alike = now.shape == before.shape and now.dtype == before.dtype
        return bool(is_alike and now.tobytes() == before.tobytes())
    return type(now) is type(before) and isinstance(now, _NUMBERS) and bool(now == before)
