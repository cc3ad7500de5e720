"""The symbolic array."""

import inspect
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from typednn.core.annotations import Array, DType, Shape
from typednn.core.dispatch import Symbolic, is_tracing
from typednn.core.errors import TraceError
from typednn.core.freeze import freeze_array
from typednn.core.nodes import walk
from typednn.core.tree import map_with_path
from typednn.graph.node import Node
from typednn.graph.primitives import Broadcast, Constant, Elementwise, Reshape
from typednn.graph.tape import emit, forgive, refuse, supported, users_line

Rule = Callable[..., Any]
METHODS = frozenset(
    """all any argmax argmin clip cumprod argsort cumsum diagonal dot max mean min prod ravel repeat
    round searchsorted squeeze std sum swapaxes take trace var""".split()  # noqa: SIM905
)


@dataclass
class Memory:
    """What an array and its views share. A write through one leaves the others out of date."""

    writable: bool = True
    version: int = 0
    last_write: str = ""


class Tracer(Symbolic, NDArrayOperatorsMixin):
    """Behaves as an array does, but records each operation instead of computing it."""

    # NumPy's functions and ufuncs, and the names "index", "assign", "at" and "ufunc".
    rules: ClassVar[dict[object, Rule]] = {}

    def __init__(
        self, node: Node, memory: Memory | None = None, *, is_scalar: bool = False
    ) -> None:
        self._node = node
        self.memory = memory or Memory()
        self.version = self.memory.version
        self.is_scalar = is_scalar  # NumPy would have a scalar here, not a 0-d array
        self.is_broadcast = False  # such a view is read-only, though its base may not be
        self.slice_of: tuple[int, str, int] | None = None

    @property
    def node(self) -> Node:
        if self.version != self.memory.version:
            refuse(
                "a write through an alias",
                "another view of this array is read afterwards; build a new array instead",
                self.memory.last_write,
            )
        return self._node

    def view(self, node: Node) -> "Tracer":
        view = Tracer(node, None if self.is_scalar else self.memory)
        view.is_broadcast = self.is_broadcast
        return view

    def rearranged(self, node: Node) -> "Tracer":
        """A view, but a scalar stays one for as long as it has no axes."""
        return self.copy() if self.is_scalar and not node.shape else self.view(node)

    def overwrite(self, node: Node) -> None:
        if self.is_broadcast:
            refuse("a write to a broadcast view", "copy it first")
        if not self.memory.writable:
            refuse("a write to an input, a record's field or a view of one", "copy it first")
        self.memory.version += 1
        self.memory.last_write = users_line()
        self._node, self.version = node, self.memory.version

    def frozen(self) -> "Tracer":
        return Tracer(self.node, Memory(writable=False))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # So that `isinstance(x, np.ndarray)` takes the same branch as it would on real data.
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def _signature(self) -> tuple[Shape, DType]:
        return self.shape, self.dtype

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def transpose(self, *axes: Any) -> Any:
        return self.rules[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return apply_rule(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)

    def flatten(self, *args: Any, **options: Any) -> Any:
        return self.ravel(*args, **options).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def copy(self, order: str = "C") -> "Tracer":
        return Tracer(self.node, is_scalar=self.is_scalar)

    def astype(self, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> Any:
        np.empty(0, self.dtype).astype(dtype, casting=casting)
        if not copy and self.dtype == dtype:
            return self
        return Tracer(cast(self.node, np.dtype(dtype)), is_scalar=self.is_scalar)

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return lambda *args, **kwargs: apply_rule(getattr(np, name), (self, *args), kwargs)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            if name in ("item", "tolist") or _is_plain(self):
                return getattr(freeze_array(self._plain(f"ndarray.{name}", "")), name)
            refuse(f"ndarray.{name}")
        raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")

    def __len__(self) -> int:
        return len(stand_in(self))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self.rules["index"](self, _with_real_masks(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.rules["assign"](self, _with_real_masks(key), value)

    def __pow__(self, other: Any) -> Any:
        # NumPy's arrays do the same, and the square of a boolean is int8, not int64.
        is_square = type(other) is int and other == 2 and not self.is_scalar
        return np.square(self) if is_square else super().__pow__(other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.rules["ufunc"](ufunc, method, args, dict(kwargs))
        except TraceError as refusal:
            return _on_values(refusal, getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Rule, types: Any, args: Any, kwargs: Any) -> Any:
        try:
            return apply_rule(function, args, kwargs)
        except TraceError as refusal:
            return _on_values(refusal, function, args, kwargs)

    def _plain(self, operation: str, advice: str) -> Any:
        """Its value, if it has one and no gradient would be lost."""
        if self.node.value is None:
            refuse(operation, advice)
        if not _is_plain(self):
            refuse(
                operation,
                "the result would have no gradient. Keep it as an array, as with np.stack or "
                "np.zeros_like(x, shape=...), or say tn.stop_gradient(x) if none is wanted",
            )
        return self.node.value

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        advice = (
            "np.array, np.asarray, and indexing or assigning into a plain array need values; "
            "use np.stack, np.take_along_axis, np.zeros_like or `labels[:, None] == np.arange(n)`"
        )
        return np.array(self._plain("a conversion to a real array", advice), dtype)

    def __bool__(self) -> bool:
        if self.node.value is None:
            refuse("`if` on an array's value", "use np.where, or tn.require for a check")
        return bool(self.node.value)

    def _number(self) -> Any:
        return self._plain("an array's value used as a Python number", "keep it as an array")[()]

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __round__(self, digits: Any = None) -> Any:
        return round(self._number(), digits)

    def __contains__(self, item: object) -> bool:
        return bool((self == item).any())

    def __index__(self) -> int:
        if self.shape:  # NumPy tries this first when it indexes a plain array
            self.__array__()
        return operator.index(self._number())

    def __copy__(self, *memo: Any) -> "Tracer":
        return self.copy()

    __deepcopy__ = __copy__

    def __format__(self, spec: str) -> str:
        if self._node.value is None:
            return str(self._number() if spec else repr(self))
        return format(self._node.value[()], spec)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        value = self._node.value
        return f"<traced {self.dtype}{list(self.shape)}>" if value is None else repr(value)


def _is_plain(x: Tracer) -> bool:
    """One that is kept beyond its trace has no gradient left to lose."""
    return x._node.value is not None and not (x._node.is_active and is_tracing())


def tracers_in(tree: object) -> list[Tracer]:
    return [x for _, x in walk(tree) if type(x) is Tracer]


def _with_real_masks(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_with_real_masks, key))
    return key.node.value if type(key) is Tracer and key.dtype == bool and _is_plain(key) else key


def _on_values(refusal: TraceError, function: Rule, args: Any, kwargs: Any) -> Any:
    """NumPy itself can take arrays that have values and no gradient."""
    if not all(map(_is_plain, tracers_in((args, kwargs)))):
        raise refusal
    forgive()

    def real(path: str, x: Any) -> Any:
        return freeze_array(x.node.value) if type(x) is Tracer else x

    args, kwargs = map_with_path(real, (args, kwargs), ())
    return function(*args, **kwargs)


def traces(*functions: object) -> Callable[[Rule], Rule]:
    """Register the rule that stands for these functions."""

    def register(rule: Rule) -> Rule:
        Tracer.rules.update(dict.fromkeys(functions, rule))
        return rule

    return register


def apply_rule(function: Rule, args: Any, kwargs: Any) -> Any:
    name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
    rule = Tracer.rules.get(function)
    if rule is None:
        refuse(name, "typednn has no rule for this function")
    try:
        return rule(*args, **kwargs)
    except TypeError as error:
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as mismatch:
            refuse(f"{name} with these arguments", str(mismatch))
        raise error from None
    except (np.exceptions.AxisError, OverflowError) as error:
        # NumPy lets a few through, such as axis 0 of a number. Otherwise it raises its own.
        function(*map(stand_in, args), **kwargs)
        refuse(f"{name} with these arguments", str(error))


def stand_in(x: Any) -> Any:
    """A real array of this shape and dtype that takes no memory, for NumPy to check a call on."""
    if type(x) is not Tracer:
        return type(x)(map(stand_in, x)) if type(x) in (list, tuple) else x
    return np.ndarray(x.shape, x.dtype, bytes(8), strides=(0,) * x.ndim)


def lift(x: Any, dtype: DType | None = None) -> Node:
    """The node for a symbolic array, a real one or a number; as `dtype`, if that is given."""
    if type(x) is Tracer:
        return x.node if dtype is None else cast(x.node, dtype)
    if isinstance(x, list | tuple) and any(type(item) is Tracer for item in x):
        return lift(Tracer.rules[np.stack](x), dtype)
    value = np.asarray(require_plain(x), dtype)
    supported(value.dtype)
    if value.size > 1 and _is_uniform(value):
        return broadcast(lift(value.flat[0]), value.shape)
    return emit(Constant(freeze_array(value)), (), value.shape, value.dtype)


def _is_uniform(value: Array) -> bool:
    bits = value.view(f"u{supported(value.dtype).itemsize}")
    return bool(bits.min() == bits.max())


def require_plain(x: Any) -> Any:
    """A masked array or a matrix has arithmetic of its own, and so may any other subclass."""
    if issubclass(type(x), np.ndarray) and type(x) not in (np.ndarray, np.memmap):
        refuse(f"a {type(x).__name__}", "pass a plain array, such as np.asarray(x) or x.filled(0)")
    return x


def cast(node: Node, dtype: DType) -> Node:
    return node if node.dtype == dtype else emit(Elementwise("cast"), (node,), node.shape, dtype)


def reshape(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else emit(Reshape(), (node,), shape, node.dtype)


def broadcast(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else emit(Broadcast(), (node,), shape, node.dtype)


def as_tracer(x: Any) -> Any:
    return x if type(x) is Tracer else Tracer(lift(x))


def computed(node: Node) -> Any:
    """A result that NumPy gives as a scalar when it has no axes."""
    return Tracer(node, is_scalar=not node.shape)
