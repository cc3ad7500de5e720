"""The hook through which a tracer takes over the primitives that NumPy lacks."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Generic, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Symbolic:
    """An array with a shape and a dtype but no values."""

    def frozen(self) -> "Symbolic":
        """Return a read-only snapshot, fit to be a record's field."""
        raise NotImplementedError


class Recorder(Protocol):
    def record_primitive(self, name: str, /, *args: Any, **kwargs: Any) -> Any: ...


recorder: ContextVar[Recorder | None] = ContextVar("typednn.recorder", default=None)


class setting(Generic[R]):
    """Gives a context variable a value within a `with` block, more quickly than a generator."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[R], value: R) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *error: object) -> None:
        self._variable.reset(self._token)


def is_tracing() -> bool:
    return recorder.get() is not None


def primitive(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` on real arrays, but record it by name while tracing."""

    @functools.wraps(function)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> R:
        active = recorder.get()
        if active is None:
            return function(*args, **kwargs)
        result: R = active.record_primitive(function.__name__, *args, **kwargs)
        return result

    return dispatch
