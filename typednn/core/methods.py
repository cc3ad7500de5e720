"""Wrapping a record's `forward`, `backward` and `__call__` to check and watch them."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from typednn.core.calls import announced, is_announced
from typednn.core.checked import checked, with_arrays_checked


def wrap_methods(cls: type, *, is_ours: bool) -> None:
    for name in ("forward", "backward", "__call__"):
        found = _first(cls.__mro__, name)
        if not _needs_wrapping(found) or name in getattr(cls, "_field_names", ()):
            continue
        if is_ours:  # whose every annotation holds
            check = with_arrays_checked if name == "__call__" else checked
            setattr(cls, name, announced(check(found), name))
        elif name not in vars(cls):
            setattr(cls, name, _Inherited(cls, name))
        else:
            method = _wrapped(found, name)
            setattr(cls, name, _Reloadable(method) if "IPython" in sys.modules else method)


def _first(classes: tuple[type, ...], name: str) -> Any:
    return next((vars(cls)[name] for cls in classes if name in vars(cls)), None)


def _needs_wrapping(member: object) -> bool:
    is_plain = inspect.isfunction(member) and not inspect.iscoroutinefunction(member)
    return is_plain and not is_announced(member)


@functools.lru_cache(maxsize=256)
def _wrapped(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    return announced(with_arrays_checked(function), name)


class _Inherited:
    """From a base that is no record. It is looked up at each use, as a sibling may override it."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, owner: object, cls: type) -> Any:
        found = _first(cls.__mro__[cls.__mro__.index(self._cls) + 1 :], self._name)
        return (_wrapped(found, self._name) if _needs_wrapping(found) else found).__get__(
            owner, cls
        )


class _Reloadable:
    """No function, as autoreload would give a wrapper new code but leave it the wrong globals."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function

    def __get__(self, owner: object, cls: type | None = None) -> Any:
        return self.__wrapped__.__get__(owner, cls)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)
