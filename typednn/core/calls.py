"""The calls of layers that are under way, from which errors and observers learn a layer's path."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

from typednn.core.nodes import children, is_layer, path_to

R = TypeVar("R")

Observer: TypeAlias = Callable[["Call", Any], object]  # of a call that has ended, and its result


class _Now:
    """In a class, since cloudpickle copies the globals of a function in a script's class."""

    call: ContextVar["Call | None"] = ContextVar("typednn.call", default=None)
    observer: ContextVar[Observer | None] = ContextVar("typednn.observer", default=None)


class Call(NamedTuple):
    """`owner.method(*args)`."""

    owner: Any
    method: str
    args: tuple[Any, ...]
    caller: "Call | None"
    finished: dict[int, int]  # how often it has called each owner, by id so as to keep none alive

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
            earlier = caller.finished.get(id(self.owner), 0)
            return start + places[:: -1 if self.method == "backward" else 1][earlier % len(places)]
        return path_to(tree, self.owner)


def parts_of(node: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost layers in it, with the text that reaches each."""
    for step, child in children(node) or ():
        yield from [(path + step, child)] if is_layer(child) else parts_of(child, path + step)


def running() -> list[Call]:
    """Innermost first."""
    call = _Now.call.get()
    return list(call.outwards()) if call else []


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    token = _Now.observer.set(observer)
    try:
        yield
    finally:
        _Now.observer.reset(token)


def announced(function: Callable[..., R], method: str) -> Callable[..., R]:
    """A method whose every run is a `Call`."""

    @functools.wraps(function)
    def call_announced(self: object, *args: Any, **kwargs: Any) -> R:
        innermost, given = _Now.call, (*args, *kwargs.values()) if kwargs else args
        call = tuple.__new__(Call, (self, method, given, caller := innermost.get(), {}))
        token = innermost.set(call)
        try:
            result = function(self, *args, **kwargs)
            if observer := _Now.observer.get():
                observer(call, result)
        finally:
            innermost.reset(token)
        if caller:
            caller.finished[id(self)] = caller.finished.get(id(self), 0) + 1
        return result

    return call_announced


def is_announced(function: object) -> bool:
    return getattr(getattr(function, "__code__", None), "co_name", "") == "call_announced"


def method_of(owner: object, name: str) -> Callable[..., Any]:
    """Announced even if `@record` has not seen it, as in a plain dataclass."""
    bound: Callable[..., Any] = getattr(owner, name)
    if is_announced(bound):
        return bound
    return functools.partial(announced(lambda _, *args: bound(*args), name), owner)


def is_observed() -> bool:
    return _Now.observer.get() is not None


def describe_layer(layer: object) -> str:
    """Such as "model.layers[2] (Linear)", or just "Linear" when no running layer holds it."""
    path = layer_path(layer)
    return f"{path} ({type(layer).__name__})" if path else type(layer).__name__


def layer_path(layer: object) -> str | None:
    """Of one that is running, or has just returned."""
    calls = running()
    if (call := next((call for call in calls if call.owner is layer), None)) is None:
        if not calls:
            return None
        caller = calls[0]._replace(finished={id(layer): calls[0].finished.get(id(layer), 1) - 1})
        call = Call(layer, caller.method, (), caller, {})
    roots = [outer.owner for outer in calls[::-1] if is_layer(outer.owner)]
    return next((f"model{path}" for root in roots if (path := call.path_in(root))), None)
