"""The calls of layers that are under way, from which errors and observers learn a layer's path."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import MethodType
from typing import Any, TypeAlias, TypeVar

from typednn.core.nodes import children, is_layer, path_to

R = TypeVar("R")

Observer: TypeAlias = Callable[["Call", Any], object]  # of a call that has ended, and its result

_innermost: ContextVar["Call | None"] = ContextVar("typednn.call", default=None)
_observer: ContextVar[Observer | None] = ContextVar("typednn.observer", default=None)


class Call:
    """`owner.method(*args)`, which is under way within a `with` block."""

    __slots__ = ("_token", "args", "called", "caller", "method", "owner", "turn")

    def __init__(self, owner: Any, method: str, args: tuple[Any, ...]) -> None:
        self.owner, self.method, self.args = owner, method, args
        self.caller = caller = _innermost.get()
        self.called: list[object] = []  # the owners of the calls that it has made
        self.turn = len(caller.called) if caller else 0

    def __enter__(self) -> "Call":
        if self.caller:
            self.caller.called.append(self.owner)
        self._token = _innermost.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _innermost.reset(self._token)

    def returning(self, result: R) -> R:
        if observer := _observer.get():
            observer(self, result)
        return result

    def outwards(self) -> Iterator["Call"]:
        """Itself, and then each call that it is within."""
        yield self
        yield from self.caller.outwards() if self.caller else ()

    def path_in(self, tree: object) -> str | None:
        """Where the owner lies. One layer at several places is taken to be called in turn."""
        caller = self.caller
        if caller and caller.owner is self.owner:  # as through `super()`
            return caller.path_in(tree)
        places = [x for x, part in parts_of(caller and caller.owner) if part is self.owner]
        if caller and places and (start := caller.path_in(tree)) is not None:
            earlier = sum(owner is self.owner for owner in caller.called[: self.turn])
            return start + places[:: -1 if self.method == "backward" else 1][earlier % len(places)]
        return path_to(tree, self.owner)


def parts_of(node: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost layers in it, with the text that reaches each."""
    for step, child in children(node) or ():
        yield from [(path + step, child)] if is_layer(child) else parts_of(child, path + step)


def running() -> list[Call]:
    """Innermost first."""
    call = _innermost.get()
    return list(call.outwards()) if call else []


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


class Announced:
    """A method whose every run is a `Call`.

    It is no function, since IPython's autoreload would swap a function's code but not its globals.
    """

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], method: str) -> None:
        functools.update_wrapper(self, function)
        self.method = method

    def __get__(self, owner: object, cls: type | None = None) -> Callable[..., Any]:
        return self if owner is None else MethodType(self, owner)

    def __call__(self, owner: object, /, *args: Any, **kwargs: Any) -> Any:
        with Call(owner, self.method, args) as call:
            return call.returning(self.__wrapped__(owner, *args, **kwargs))


def call_method(owner: object, method: str, *args: Any) -> Any:
    """A `Call` even if `@record` has not seen the method, as in a plain dataclass."""
    bound = getattr(owner, method)
    if type(getattr(bound, "__func__", None)) is Announced:
        return bound(*args)
    with Call(owner, method, args) as call:
        return call.returning(bound(*args))


def describe_layer(layer: object) -> str:
    """Such as "model.layers[2] (Linear)", or just "Linear" when no running layer holds it."""
    path = layer_path(layer)
    return f"{path} ({type(layer).__name__})" if path else type(layer).__name__


def layer_path(layer: object) -> str | None:
    """Of one that is running, or has just returned."""
    calls = running()
    if (call := next((call for call in calls if call.owner is layer), None)) is None:
        call = Call(layer, calls[0].method if calls else "", ())
        call.turn -= 1
    roots = [outer.owner for outer in calls[::-1] if is_layer(outer.owner)]
    return next((f"model{path}" for root in roots if (path := call.path_in(root))), None)
