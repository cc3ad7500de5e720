"""Reading declared types: the arrays in them, and the fields of records."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from mypy.nodes import TypeInfo, Var
from mypy.types import Instance, NoneType, TupleType, Type, UnionType, UnpackType, get_proper_type

from typednn.core import dims
from typednn.core.report import Entry, first_conflict
from typednn.mypy_plugin.host import Host
from typednn.mypy_plugin.marks import NDARRAY, mark_of
from typednn.mypy_plugin.values import ANYTHING, INTEGER, NUMBER, Array, Record, Value, is_closed

Bindings = dict[str, dims.Binding]

# `dims` evaluates expressions, and checking types must never run the code that it reads.
_TERM = r"(?:[A-Za-z]\w*|[1-9]\d*)"
_ARITHMETIC = re.compile(rf"{_TERM}(?:[-+*]{_TERM}|//[1-9]\d*)+", re.ASCII)
_PLAIN: dict[str, Value] = {
    "builtins.int": INTEGER,
    "builtins.float": NUMBER,
    "builtins.bool": NUMBER,
    NDARRAY: Array(),
}


def without_none(declared: Type | None) -> Type | None:
    union = get_proper_type(declared)
    if not isinstance(union, UnionType):
        return declared
    members = [item for item in union.items if not isinstance(get_proper_type(item), NoneType)]
    return members[0] if len(members) == 1 else None


def class_of(declared: Type | None) -> TypeInfo | None:
    proper = get_proper_type(without_none(declared))
    if isinstance(proper, TupleType):
        proper = proper.partial_fallback
    return proper.type if isinstance(proper, Instance) else None


def tuple_items(declared: Type | None) -> Sequence[Type] | None:
    proper = get_proper_type(declared)
    if not isinstance(proper, TupleType) or any(isinstance(i, UnpackType) for i in proper.items):
        return None
    return proper.items if proper.partial_fallback.type.fullname == "builtins.tuple" else None


def is_record(info: TypeInfo | None) -> bool:
    return info is not None and ("dataclass" in info.metadata or info.is_named_tuple)


def is_frozen(info: TypeInfo) -> bool:
    return info.is_named_tuple or bool(info.metadata.get("dataclass", {}).get("frozen"))


def is_layer(info: TypeInfo) -> bool:
    return info.get("forward") is not None


def array_fields(info: TypeInfo, host: Host) -> dict[str, Type]:
    """The declared type of each of a record's fields that has a shape."""
    if not is_record(info):
        return {}
    names = [name for base in reversed(info.mro[:-1]) for name in base.names]
    found = {name: info[name].node for name in names}
    return {
        name: node.type
        for name, node in found.items()
        if isinstance(node, Var) and node.type and not node.is_inferred
        if mark_of(without_none(node.type)) and host.member(info, name)
    }


def sharing_records(owner: TypeInfo | None, parameters: Sequence[Type]) -> list[bool]:
    """For each parameter, whether its fields use the same names as the function does.

    As at run time: two layers, or two records of one class, each have their own "in" and "out".
    """
    classes = [class_of(declared) for declared in parameters]
    families = [info and ("layer" if is_layer(info) else info) for info in [*classes, owner]]
    counts = Counter(families)
    return [is_record(info) and counts[family] == 1 for info, family in zip(classes, families)]


def value_of(declared: Type | None, bindings: Mapping[str, dims.Binding] | None) -> Value:
    """A value of this type. Without `bindings`, the type was inferred and its shapes are stale."""
    if declared is not None and without_none(declared) is not declared:
        value = value_of(without_none(declared), bindings)
        return value if isinstance(value, Array | Record) else ANYTHING
    if (items := tuple_items(declared)) is not None:
        return tuple(value_of(item, bindings) for item in items)
    if (mark := mark_of(declared)) and bindings is not None:
        return Array(dims.resolve(pattern_of(mark.dims), bindings), mark.is_integer)
    info = class_of(declared)
    return ANYTHING if info is None else _PLAIN.get(info.fullname, Record(info))


def pattern_of(text: str) -> dims.Pattern:
    return dims.parse(_understood(text))


def _understood(text: str) -> str:
    """`text`, less the axes that say too little or that only run-time values settle."""
    pattern = dims.parse(text)
    if sum(axis.variadic for axis in pattern) > 1 or "{" in text:
        return "..."
    words = [
        ("..." if axis.variadic else "_")
        if (axis.variadic and (axis.broadcasts or axis.kind != "named"))
        or (axis.kind == "expression" and not _ARITHMETIC.fullmatch(axis.text))
        else str(axis)
        for axis in pattern
    ]
    return " ".join(words)


def entries_of(name: str, declared: Type | None, value: Value) -> Iterator[Entry]:
    """The annotated arrays in `value`."""
    declared = without_none(declared)
    items = tuple_items(declared)
    if items is not None and is_closed(value) and len(value) == len(items):
        for index, (item, part) in enumerate(zip(items, value)):
            yield from entries_of(f"{name}[{index}]", item, part)
    elif (mark := mark_of(declared)) and isinstance(value, Array):
        yield Entry(name, _understood(mark.dims), value.shape)


def entries_within(name: str, record: Value) -> list[Entry]:
    entries = record.entries if isinstance(record, Record) else ()
    return [entry._replace(name=f"{name}.{entry.name}") for entry in entries]


def bindings_of(entries: Sequence[Entry]) -> Bindings:
    bindings: Bindings = {}
    return {} if first_conflict(entries, bindings) else bindings


def record_of(info: TypeInfo, bindings: Bindings, host: Host) -> Record:
    """A record whose fields' names have these sizes."""
    fields = array_fields(info, host).items()
    entries = [e for name, t in fields for e in entries_of(name, t, value_of(t, bindings))]
    return Record(info, tuple(entries))
