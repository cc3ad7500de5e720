"""Calling annotated functions and building records: do the arguments agree, and what comes back?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mypy.nodes import ARG_STAR, ARG_STAR2, Decorator, FuncDef, SymbolNode, TypeInfo, Var
from mypy.types import CallableType, Type, TypeVarType, get_proper_type

from typednn.core import dims
from typednn.core.partial_shapes import Derived, Mistake
from typednn.core.report import Entry, Mismatch, first_conflict
from typednn.mypy_plugin import declared
from typednn.mypy_plugin.host import Host
from typednn.mypy_plugin.marks import dim_of
from typednn.mypy_plugin.scope import shares_names_with_self
from typednn.mypy_plugin.values import (
    ANYTHING,
    Array,
    Class,
    Function,
    Record,
    Run,
    Value,
    as_size,
    is_integer,
)


class Argument(NamedTuple):
    name: str
    annotation: Type
    value: Value


def function_of(node: SymbolNode | None, name: str) -> Function | None:
    """The function as it was declared, unless a decorator has changed its signature."""
    definition = node.func if isinstance(node, Decorator) else node
    if not (isinstance(definition, FuncDef) and isinstance(definition.type, CallableType)):
        return None
    written = definition.type
    if isinstance(node, Decorator):
        decorated = get_proper_type(node.type)
        if not isinstance(decorated, CallableType) or decorated.arg_kinds != written.arg_kinds:
            return None
        if declared.class_of(decorated.ret_type) is not declared.class_of(written.ret_type):
            return None
    return Function(name, written)


def attribute(base: Record | Class, name: str, host: Host) -> Value:
    node = host.member(base.info, name)
    record = base if isinstance(base, Record) else None
    if isinstance(node, Var):
        if record and record.fields.get(name, ANYTHING) not in (ANYTHING, Array()):
            return record.fields[name]
        if node.is_inferred:
            return node.final_value if type(node.final_value) is int else ANYTHING
        return declared.value_of(node.type, declared.bindings_of(record.entries if record else ()))
    function = function_of(node, f"{base.info.name}.{name}")
    definition = node.func if isinstance(node, Decorator) else node
    if function is None or not isinstance(definition, FuncDef):
        return ANYTHING
    if definition.is_static or not (record or definition.is_class):
        return function
    owner = record if record and shares_names_with_self(name) else Record(base.info)
    method = Function(function.name, _bound(function.signature), owner)
    return call(method, [], {}, host) if definition.is_property else method


def call(
    function: Function, args: Sequence[Value], kwargs: Mapping[str, Value], host: Host
) -> Value:
    signature, owner = function.signature, function.owner
    arguments = list(_match(signature, args, kwargs))
    entries = list(owner.entries) if owner else []
    sharing = declared.sharing_records(owner.info if owner else None, signature.arg_types)
    shared = [annotation for annotation, shares in zip(signature.arg_types, sharing) if shares]
    sizes: list[Entry] = []
    for name, annotation, value in arguments:
        entries += declared.entries_of(name, annotation, value)
        if any(annotation is other for other in shared):
            entries += declared.entries_within(name, value)
        if (axis := dim_of(annotation)) and is_integer(value):
            sizes.append(Entry(name, axis, (as_size(value),)))
    bindings = require_agreement(function.name, sizes + entries)
    _bind_merged_axes(signature, bindings)

    result = declared.value_of(signature.ret_type, bindings)
    if owner and isinstance(self := get_proper_type(signature.ret_type), TypeVarType):
        result = Record(owner.info) if self.id.is_self() else result
    if sizes and isinstance(result, Record) and declared.is_frozen(result.info):
        arrays = declared.record_of(result.info, declared.bindings_of(sizes), host).entries
        return Record(result.info, (*arrays, *sizes))
    if function.name.endswith((".forward", ".backward")) and isinstance(result, tuple):
        return tuple(  # a cache, or gradients
            declared.record_of(part.info, bindings, host) if isinstance(part, Record) else part
            for part in result
        )
    return result


def construct(
    info: TypeInfo, args: Sequence[Value], kwargs: Mapping[str, Value], host: Host
) -> Value:
    node = host.member(info, "__new__" if info.is_named_tuple else "__init__")
    function = function_of(node, info.name)
    if function is None:
        return ANYTHING
    signature = _bound(function.signature)
    if not (info.is_named_tuple or (declared.is_record(info) and _has_generated_init(info))):
        call(Function(info.name, signature), args, kwargs, host)
        return ANYTHING
    declared.array_fields(info, host)  # for the daemon, which does not see these in `__init__`
    arguments = list(_match(signature, args, kwargs))
    entries = [entry for argument in arguments for entry in declared.entries_of(*argument)]
    hook = host.member(info, "__post_init__")
    if hook is not None and not hook.fullname.startswith("typednn.layers."):
        return Record(info)  # the hook may reshape the fields
    require_agreement(info.name, entries)
    if not declared.is_frozen(info):
        return Record(info)
    return Record(info, tuple(entries), {name: value for name, _, value in arguments})


def require_agreement(where: str, entries: Sequence[Entry]) -> declared.Bindings:
    """Match `entries` as the run-time checks do, and word a mistake as they do."""
    bindings: declared.Bindings = {}
    if found := first_conflict(entries, bindings):
        headline = str(Mismatch(where, *found).error()).partition("\n")[0]
        raise Mistake(headline)
    return bindings


def _match(
    signature: CallableType, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Iterator[Argument]:
    formals = list(zip(signature.arg_names, signature.arg_kinds, signature.arg_types))
    for index, ((name, kind, annotation), value) in enumerate(zip(formals, args)):
        if isinstance(value, Run) or not kind.is_positional():
            break
        yield Argument(name or f"argument {index + 1}", annotation, value)
    for name, kind, annotation in formals:
        if name and name in kwargs and kind not in (ARG_STAR, ARG_STAR2):
            yield Argument(name, annotation, kwargs[name])


def _bound(signature: CallableType) -> CallableType:
    if not signature.arg_kinds or signature.arg_kinds[0].is_star():
        return signature
    return signature.copy_modified(
        arg_types=signature.arg_types[1:],
        arg_kinds=signature.arg_kinds[1:],
        arg_names=signature.arg_names[1:],
    )


def _has_generated_init(info: TypeInfo) -> bool:
    found = info.get("__init__")
    return found is not None and found.plugin_generated


def _bind_merged_axes(signature: CallableType, bindings: declared.Bindings) -> None:
    """From "*batch dim" alone to "rows dim": the rows are the batch, merged."""
    if len(signature.arg_types) != 1:
        return
    takes, gives = (
        {axis for entry in declared.entries_of("", t, Array()) for axis in dims.parse(entry.dims)}
        for t in (signature.arg_types[0], signature.ret_type)
    )
    if len(takes - gives) == len(gives - takes) == 1:
        (old,), (new,) = takes - gives, gives - takes
        size = bindings[old.text].size if old.text in bindings else None
        is_named_run = (
            isinstance(size, tuple) and len(size) == 1 and isinstance(size[0], dims.Symbol)
        )
        if isinstance(size, tuple) and is_named_run and dims.is_run(size[0]) and not new.variadic:
            bindings.setdefault(new.text, dims.Binding(Derived("*", size), "result"))
