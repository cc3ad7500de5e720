"""The values that users' code reads from outside its arguments: globals, closures and defaults.

A trace bakes them in. Watching them lets a compiled function notice that one has changed, such as
a global that a script anneals between epochs.
"""

import functools
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable
from random import Random
from typing import Any

import numpy as np

from typednn.core.signature import signature

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_NUMBERS = (bool, int, float, complex, str, bytes, type(None), np.generic)
_MISSING = object()


def is_ours(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "typednn"


def _is_users(thing: object) -> bool:
    """Whether it is defined in code that a running script is likely to tinker with."""
    name = (
        thing.__name__
        if isinstance(thing, types.ModuleType)
        else getattr(thing, "__module__", None)
    )
    module = sys.modules.get(name or "")
    if name in sys.builtin_module_names or str(name).partition(".")[0] == "typednn":
        return False
    return not str(getattr(module, "__file__", "")).startswith(_INSTALLED)


class Outside:
    """Finds what can be reached by name from some functions and classes, and notes its value."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.generators: list[Any] = []  # sources of randomness
        self._reads: list[Callable[[], Any]] = []
        self._seen: dict[int, object] = {}
        for root in roots:
            self._follow(root, frozenset())
        self._watches = [(read, _snapshot(read())) for read in self._reads]

    def __bool__(self) -> bool:
        return bool(self._watches)

    def is_unchanged(self) -> bool:
        for read, before in self._watches:
            now = read()
            if now is not before and not _matches(now, before):
                return False
        return True

    def _watch(self, read: Callable[[], Any], names: frozenset[str]) -> None:
        value = read()
        is_code = isinstance(value, types.ModuleType | type) or callable(value)
        if value is not _MISSING and (not is_code or isinstance(value, types.FunctionType)):
            self._reads.append(read)
        self._follow(value, names)

    def _follow(self, value: Any, names: frozenset[str]) -> None:
        """`names` are those that the code holding `value` uses, so its attributes of interest."""
        if isinstance(value, _NUMBERS) or self._seen.get(id(value)) is value:
            return
        if isinstance(value, types.FunctionType | type | list | tuple | dict):
            self._seen[id(value)] = value
        if isinstance(value, np.random.Generator | np.random.RandomState | Random):
            self.generators.append(value)
        elif isinstance(value, types.FunctionType):
            self._follow_function(value)
        elif isinstance(value, types.MethodType):
            self._follow(value.__func__, names)
            self._follow(value.__self__, _names_in(getattr(value.__func__, "__code__", None)))
        elif isinstance(value, staticmethod | classmethod | property):
            self._follow(getattr(value, "fget", None) or value.__func__, names)  # type: ignore[union-attr]
        elif isinstance(value, functools.partial):
            self._follow((value.func, value.args, value.keywords), names)
        elif isinstance(value, list | tuple | dict):
            if len(value) <= 64:
                for item in value.values() if isinstance(value, dict) else value:
                    self._follow(item, names)
        elif isinstance(value, type):
            self._follow_class(value)
        elif not hasattr(value, "_signature") and hasattr(value, "__dict__"):
            self._follow_object(value, names)

    def _follow_function(self, function: types.FunctionType) -> None:
        if hasattr(function, "__wrapped__"):
            self._follow(function.__wrapped__, frozenset())
            if function.__globals__.get("__name__", "").startswith("typednn."):
                return
        if not _is_users(function):
            return
        names = _names_in(function.__code__)
        for name in names & function.__globals__.keys():
            self._watch(functools.partial(function.__globals__.get, name, _MISSING), names)
        for cell in function.__closure__ or ():
            self._watch(functools.partial(_contents, cell), names)
        for default in [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]:
            self._watch(functools.partial(lambda held: held, default), names)

    def _follow_class(self, cls: type) -> None:
        for base in filter(_is_users, cls.__mro__):
            for name in vars(base):
                if name == "__call__" or not name.startswith(
                    ("__", "_abc", "_field_names", "_local_names", "_array_fields")
                ):
                    self._watch(functools.partial(vars(base).get, name, _MISSING), frozenset())

    def _follow_object(self, value: Any, names: frozenset[str]) -> None:
        if isinstance(value, types.ModuleType) and not _is_users(value):
            return
        key = id(value) ^ hash(names)
        if self._seen.get(key) is value:
            return
        self._seen[key] = value
        self._follow(type(value), names)
        for member in vars(type(value)).values() if _is_users(type(value)) else ():
            names |= _names_in(getattr(member, "__code__", None))
        for name in names & vars(value).keys():
            self._watch(functools.partial(vars(value).get, name, _MISSING), names)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return _MISSING


def _names_in(code: types.CodeType | None) -> frozenset[str]:
    if code is None:
        return frozenset()
    inner = (_names_in(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return frozenset(code.co_names).union(*inner)


def _snapshot(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_snapshot, value))
    if type(value) is dict:
        return {key: _snapshot(item) for key, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value


def _matches(now: Any, before: Any) -> bool:
    if now is before:
        return True
    if isinstance(now, np.ndarray) and isinstance(before, np.ndarray):
        return signature(now) == signature(before) and now.tobytes() == before.tobytes()
    if type(now) is not type(before):
        return False
    if type(now) is dict:
        return now.keys() == before.keys() and all(_matches(now[key], before[key]) for key in now)
    if type(now) in (list, tuple):
        return len(now) == len(before) and all(map(_matches, now, before))
    return isinstance(now, _NUMBERS) and bool(now == before)
