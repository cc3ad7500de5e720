"""`@record`: immutable dataclasses whose fields are checked against each other."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal, TypeAlias, TypeVar, dataclass_transform, get_args

import numpy as np

from typednn.core.hints import note_local_names
from typednn.core.memo import Memo
from typednn.core.methods import wrap_methods
from typednn.core.nodes import children, is_array
from typednn.core.seal import intern, sealer
from typednn.core.signature import signature
from typednn.core.verify import advise_init

T = TypeVar("T")
Role: TypeAlias = Literal["weight", "no_decay", "state"]

# The library's own records. Saved files know them by these names, whichever module they are in.
BUILT_IN: dict[str, type] = {}
BUILT_IN_TYPES: set[type] = set()

_variants: Memo[Hashable, Hashable] = Memo(16384)


def field(
    *,
    role: Role | None = None,
    default: Any = dataclasses.MISSING,
    default_factory: Any = dataclasses.MISSING,
    kw_only: Any = dataclasses.MISSING,
) -> Any:
    """Say how optimizers treat a field's arrays.

    A "weight", the default, is trained and decayed, "no_decay" is only trained, and "state" is left
    alone: its new value comes from the gradients.
    """
    if role is not None and role not in get_args(Role):
        raise ValueError(f"role must be one of {get_args(Role)}, not {role!r}")
    metadata = {"role": role} if role else {}
    return dataclasses.field(
        default=default, default_factory=default_factory, kw_only=kw_only, metadata=metadata
    )


@dataclass_transform(frozen_default=True, field_specifiers=(field, dataclasses.field))
def record(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that owns read-only copies of its arrays and compares by value.

    Its fields are checked against their annotations, under one set of dimension names. A method
    `check_shapes(self)`, if there is one, runs next; it must depend on shapes and settings alone,
    as it runs once for each combination of them. The array annotations of `forward`, `backward` and
    `__call__` are checked at each call.
    """
    made: Any = cls
    note_local_names(cls)
    own = set(vars(cls))
    dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    made._field_names = tuple(f.name for f in dataclasses.fields(made))
    made._array_fields = {}
    made._seal = sealer(made._field_names)
    made._seal.__defaults__ = _last_defaults(made)  # for pickles from before those fields
    made.__init__ = functools.update_wrapper(_initializer(made, "__init__" in own), made.__init__)
    methods = {"__eq__": _equal, "__hash__": _hash, "__repr__": _repr, "__reduce__": _reduce}
    for name, method in methods.items():
        if name not in own:
            setattr(cls, name, method)
    is_ours = cls.__module__.startswith("typednn.")
    wrap_methods(cls, is_ours=is_ours)
    if is_ours:
        BUILT_IN[cls.__name__] = cls
        BUILT_IN_TYPES.add(cls)
    return cls


def _last_defaults(cls: Any) -> tuple[Any, ...]:
    defaults = [f.default for f in reversed(dataclasses.fields(cls))]
    return tuple(itertools.takewhile(lambda x: x is not dataclasses.MISSING, defaults))[::-1]


def _initializer(cls: Any, is_handwritten: bool) -> Callable[..., None]:
    names, set_fields = cls._field_names, cls.__init__
    has_factory = any(f.default_factory is not dataclasses.MISSING for f in dataclasses.fields(cls))
    does_more = is_handwritten or has_factory or hasattr(cls, "__post_init__")
    if not does_more and cls.__match_args__ == names:
        seal = sealer(names)  # much quicker by itself than after a frozen dataclass's `__init__`
        seal.__defaults__ = set_fields.__defaults__
        return seal

    def initialize(self: Any, /, *args: Any, **kwargs: Any) -> None:
        try:
            set_fields(self, *args, **kwargs)
        except TypeError as error:
            advise_init(error, cls, args[0] if args else None)
            raise
        if extra := vars(self).keys() - {*self._field_names, "_signature"}:
            raise TypeError(
                f"{cls.__name__} sets {min(extra)!r}, which is not one of its fields, so "
                "copies would lose it: declare it, with dataclasses.field(init=False)"
            )
        self._seal(*[getattr(self, name) for name in self._field_names])

    return initialize


def assemble(cls: type[T], values: Iterable[Any]) -> T:
    """Build a record from the values of all its fields, without running `__post_init__`."""
    made = object.__new__(cls)
    cls._seal(made, *values)  # type: ignore[attr-defined]
    return made


def assemble_marked(cls: type[T], values: Iterable[Any], mark: int) -> T:
    """The mark is part of the signature, so every copy and all compiled code keep it."""
    made = assemble(cls, values)
    if mark:
        marked = vars(made)["_signature"] = intern((signature(made), mark))
        marked.mark = mark
    return made


def replace(original: T, /, **changes: Any) -> T:
    """A copy of a record with some fields changed, without running `__post_init__`."""
    fields, names = original.__dict__ | changes, original._field_names  # type: ignore[attr-defined]
    return assemble(type(original), map(fields.__getitem__, names))


def with_setting(original: T, name: str, value: str) -> T:
    """`replace` for one string, which leaves nothing to freeze or, the second time, to check."""
    made = object.__new__(type(original))
    fields = made.__dict__
    fields.update(original.__dict__)
    key = fields["_signature"], name, value
    fields[name] = value
    fields["_signature"] = _variants.get(key) or _variants.remember(
        key, signature(replace(original, **{name: value}))
    )
    return made


def same_value(a: Any, b: Any) -> bool:
    if is_array(a) or is_array(b):
        if not (is_array(a) and is_array(b) and a.dtype == b.dtype):
            return False
        return bool(np.array_equal(a, b, equal_nan=a.dtype.kind in "fc"))
    left, right = children(a), children(b)
    if left is None or right is None:
        return left is right and bool(a == b)
    others, skipped = dict(right), _labels(a)
    return (
        type(a) is type(b)
        and len(left) == len(right)
        and all(
            step in skipped or (step in others and same_value(child, others[step]))
            for step, child in left
        )
    )


def _labels(node: Any) -> set[str]:
    """The fields that describe a value and are no part of it."""
    fields = dataclasses.fields(node) if dataclasses.is_dataclass(node) else ()
    return {f".{f.name}" for f in fields if f.metadata.get("is_label")}


def label() -> Any:
    """A field that starts as None, and that `==` and `repr` pass over."""
    return dataclasses.field(default=None, kw_only=True, metadata={"is_label": True})


def _equal(self: Any, other: object) -> Any:
    return same_value(self, other) if type(self) is type(other) else NotImplemented


def _hash(self: Any) -> int:
    # Equal records have equal shapes; reading every number would make hashing a model slow.
    return hash((type(self), *[getattr(child, "shape", None) for _, child in children(self) or ()]))


def _reduce(self: Any) -> tuple[Any, ...]:
    parts = type(self), [getattr(self, name) for name in self._field_names]
    mark = self._signature.mark
    return (assemble_marked, (*parts, mark)) if mark else (assemble, parts)


def _repr(self: Any) -> str:
    return _show(self, "")


def _show(value: Any, indent: str) -> str:
    """Structure and shapes, not numbers; one line where that fits."""
    if is_array(value):
        if type(value) is np.ndarray and not value.ndim:
            return str(value)
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    parts = children(value)
    is_record = hasattr(value, "_field_names")
    if parts is None or (is_record and indent and vars(type(value)).get("__repr__") is not _repr):
        return repr(value)
    inner = indent + "  "
    if isinstance(value, dict):
        opening, closing, labels = "{", "}", [f"{key!r}: " for key in value]
    elif type(value) is tuple or isinstance(value, list):
        opening, closing = ("[", "]") if isinstance(value, list) else ("(", ")")
        labels = [""] * len(parts)
    else:
        opening, closing = f"{type(value).__name__}(", ")"
        parts = [(step, child) for step, child in parts if step not in _labels(value)]
        labels = [f"{step[1:]}=" for step, _ in parts]
    items = [label + _show(child, inner) for label, (_, child) in zip(labels, parts)]
    line = opening + ", ".join(items) + "," * (opening == "(" and len(items) == 1) + closing
    if len(indent) + len(line) <= 88 and "\n" not in line:
        return line
    return opening + "".join(f"\n{inner}{item}," for item in items) + f"\n{indent}{closing}"
