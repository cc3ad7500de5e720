"""The calls of layers that are under way, from which errors and observers learn a layer's path."""

import functools
import string
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from inspect import Parameter
from typing import Any, NamedTuple, TypeAlias, TypeVar

from typednn.core.dispatch import setting
from typednn.core.generate import wrapping
from typednn.core.hints import signature_of
from typednn.core.nodes import children, is_layer, path_to

R = TypeVar("R")

Observer: TypeAlias = Callable[["Call", Any], object]  # of a call that has ended, and its result


class Hook:
    """Stands between the layers and the code that calls them."""

    clears_padding = True  # whether `forward` is to set the padding of an input to zero

    def forward(self, call: "Call", function: Callable[..., Any], x: Any, ctx: Any) -> Any:
        return function(call.owner, x, ctx)

    def context(self, x: Any, ctx: Any) -> Any:
        """The one for a layer on this input."""
        return ctx

    def key(self, key: Any) -> Any:
        """The one to draw from."""
        return key

    def over_time(self, step: Callable[..., Any], inputs: Any) -> tuple[Callable[..., Any], Any]:
        """For a scan."""
        return step, inputs


class _Watchers(NamedTuple):
    hook: Hook | None = None
    observer: Observer | None = None


class _Now:
    """In a class, since cloudpickle copies the globals of a function in a script's class."""

    call: ContextVar["Call | None"] = ContextVar("typednn.call", default=None)
    watchers: ContextVar[_Watchers | None] = ContextVar("typednn.watchers", default=None)


class Call(NamedTuple):
    """`owner.method(*args)`."""

    owner: Any
    method: str
    args: tuple[Any, ...]
    caller: "Call | None"
    finished: dict[int, int]  # how often it has called each owner, by id so as to keep none alive

    @property
    def is_forward(self) -> bool:
        """A module inside another is only ever called."""
        return self.method == "forward" or (self.method == "__call__" and is_layer(self.owner))

    def output(self, result: Any) -> Any:
        """Of a call that `is_forward`."""
        return result[0] if self.method == "forward" and isinstance(result, tuple) else result

    def outwards(self) -> Iterator["Call"]:
        """Itself, and then each call that it is within."""
        yield self
        yield from self.caller.outwards() if self.caller else ()

    def path_in(self, tree: object) -> str | None:
        """Where the owner lies. One layer at several places is taken to be called in turn."""
        caller = self.caller
        if caller and not self.method and (start := caller.path_in(tree)) is not None:
            return start + str(self.args[0])  # from `standing_at`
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


def _watching(**change: Any) -> setting[_Watchers | None]:
    watchers = (_Now.watchers.get() or _Watchers())._replace(**change)
    return setting(_Now.watchers, watchers if any(watchers) else None)


def observing(observer: Observer) -> setting[Any]:
    return _watching(observer=observer)


def hooked(hook: Hook | None) -> setting[Any]:
    return _watching(hook=hook)


def current_hook() -> Hook | None:
    return (watchers := _Now.watchers.get()) and watchers.hook


def is_observed() -> bool:
    return bool((watchers := _Now.watchers.get()) and watchers.observer)


_ANNOUNCING = string.Template("""
def call_announced($parameters):
    _caller_ = _now_.call.get()
    _call_ = _new_(_Call_, ($owner, _method_, ($others), _caller_, {}))
    _token_ = _now_.call.set(_call_)
    try:
        if _now_.watchers.get() is None:
            _result_ = _wrapper_.__wrapped__($arguments)
        else:
            _result_ = _watched_(_call_, _wrapper_.__wrapped__, $arguments)
    finally:
        _now_.call.reset(_token_)
    if _caller_:
        _counts_, _key_ = _caller_[4], _id_($owner)
        _counts_[_key_] = _counts_.get(_key_, 0) + 1
    return _result_""")


def announced(function: Callable[..., R], method: str) -> Callable[..., R]:
    """A method whose every run is a `Call`."""
    parameters = list(signature_of(function, follow_wrapped=False).parameters.values())
    if not parameters or parameters[0].kind > Parameter.POSITIONAL_OR_KEYWORD:
        parameters.insert(0, Parameter("_owner_", Parameter.POSITIONAL_ONLY))
    others = [p for p in parameters[1:] if p.kind is not p.VAR_KEYWORD]
    spread = "".join(f"{'*' * (p.kind is p.VAR_POSITIONAL)}{p.name}, " for p in others)
    helpers = {"now": _Now, "new": tuple.__new__, "Call": Call, "id": id, "watched": _watched}
    words = {"owner": parameters[0].name, "others": spread}
    wrapper: Callable[..., R] = wrapping(
        function, parameters, _ANNOUNCING, words, helpers | {"method": method}
    )
    return wrapper


def _watched(call: Call, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    hook, observer = _Now.watchers.get() or _Watchers()
    if len(args) == 2 and "ctx" in kwargs:
        function, args = functools.partial(_by_keyword, function), (*args, kwargs.pop("ctx"))
    if hook and call.method == "forward" and len(args) >= 3:
        _, x, ctx, *rest = args
        result: R = hook.forward(call, lambda *first: function(*first, *rest, **kwargs), x, ctx)
    else:
        result = function(*args, **kwargs)
    if observer:
        observer(call, result)
    return result


def _by_keyword(function: Callable[..., R], owner: object, x: Any, ctx: Any, **kwargs: Any) -> R:
    return function(owner, x, ctx=ctx, **kwargs)


def is_announced(function: object) -> bool:
    return getattr(getattr(function, "__code__", None), "co_name", "") == "call_announced"


def method_of(owner: object, name: str) -> Callable[..., Any]:
    """Announced even if `@record` has not seen it, as in a plain dataclass."""
    bound: Callable[..., Any] = getattr(owner, name)
    return bound if is_announced(bound) else functools.partial(_announcer(name), owner)


@functools.cache
def _announcer(name: str) -> Callable[..., Any]:
    return announced(lambda owner, *args: getattr(owner, name)(*args), name)


def standing_at(step: str, function: Callable[..., R], copy: object, *args: Any) -> R:
    """`function(copy, *args)`, for a copy of what lies `step` within the running call's owner."""
    result: R = _standing(copy, step, function, args)
    return result


_standing = announced(lambda copy, step, function, args: function(copy, *args), "")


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
