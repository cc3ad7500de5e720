"""The axis names of the function being checked, and what its annotations promise."""

from collections.abc import Iterable, Iterator

from mypy.nodes import FuncDef, TypeInfo, Var
from mypy.types import CallableType, Type, UnionType, get_proper_type

from typednn.core import dims
from typednn.core.partial_shapes import Group, Mistake, Name, same_shape
from typednn.core.report import Entry
from typednn.mypy_plugin import declared
from typednn.mypy_plugin.host import Host
from typednn.mypy_plugin.marks import mark_of
from typednn.mypy_plugin.values import ANYTHING, Record, Value, is_closed


class Scope:
    def __init__(
        self, host: Host, function: FuncDef | None = None, is_checked: bool = False
    ) -> None:
        self._host = host
        self._signature = Group(numbers={1})
        self._bindings: declared.Bindings = {}
        self._required: set[str] = set()  # bound by an argument that cannot be None
        self._shares_result = False
        self._families: list[TypeInfo | None] = []
        self.returns: Type | None = None
        self.parameters: dict[Var, Value] = {}
        if function is not None and isinstance(function.type, CallableType):
            self._enter(function, function.type, is_checked)

    def _enter(self, function: FuncDef, signature: CallableType, is_checked: bool) -> None:
        is_method = bool(function.info) and not (function.is_static or function.is_class)
        owner = function.info if is_method and function.arguments else None
        pairs = list(zip(function.arguments, signature.arg_types))
        if owner is not None:
            shares = shares_names_with_self(function.name)
            self.parameters[pairs.pop(0)[0].variable] = self._record(owner, shares, is_self=True)
        sharing = declared.sharing_records(owner, [annotation for _, annotation in pairs])
        for (argument, annotation), shares in zip(pairs, sharing):
            info = declared.class_of(annotation)
            value: Value
            if argument.kind.is_star():
                value = ANYTHING
            elif info is not None and declared.is_record(info):
                value = self._record(info, shares, is_required=_is_required(annotation))
            else:
                self._declare(annotation, self._bindings, self._signature, _is_required(annotation))
                value = declared.value_of(annotation, self._bindings)
            self.parameters[argument.variable] = value
        if not (function.is_generator or function.is_coroutine):
            self.returns = signature.ret_type
        for axis in _axes(self.returns):
            if name := self._name(axis, self._bindings):
                name.groups.add(self._signature)
        self._families = [declared.class_of(annotation) for _, annotation in pairs] + [owner]
        self._shares_result = function.name in ("forward", "backward") or is_checked

    def _record(
        self, info: TypeInfo, shares: bool, is_self: bool = False, is_required: bool = True
    ) -> Record:
        bindings = self._bindings if shares else {}
        # A caller may pass a square layer, and apply it twice.
        group = Group() if is_self or not declared.is_layer(info) else None
        for annotation in declared.array_fields(info, self._host).values():
            is_certain = shares and is_required and _is_required(annotation)
            self._declare(annotation, bindings, group, is_certain)
        return declared.record_of(info, bindings, self._host)

    def _declare(
        self, annotation: Type, bindings: declared.Bindings, group: Group | None, is_required: bool
    ) -> None:
        for pattern in _patterns(annotation):
            for axis in pattern:
                if axis.kind == "named" and not axis.broadcasts:
                    new = Name(axis.text, axis.variadic)
                    size = (new,) if axis.variadic else new
                    bindings.setdefault(axis.text, dims.Binding(size, ""))
                    self._required |= {axis.text} if is_required else set()
            names = {name for axis in pattern if (name := self._name(axis, bindings))}
            for name in names:
                name.groups |= {group} if group else set()
                name.neighbours |= (names - {name}) | _numbers(pattern)

    def _name(self, axis: dims.Axis, bindings: declared.Bindings) -> Name | None:
        size = bindings[axis.text].size if axis.text in bindings else None
        size = size[0] if isinstance(size, tuple) else size  # type: ignore[assignment]
        return size if isinstance(size, Name) else None

    def assume(self, annotation: Type) -> Value:
        """A local variable of this type."""
        return declared.value_of(annotation, self._certain())

    def check_variable(self, name: str, annotation: Type, value: Value) -> None:
        self._check(list(declared.entries_of(name, annotation, value)))

    def check_result(self, value: Value) -> None:
        entries = list(declared.entries_of("result", self.returns, value))
        items = declared.tuple_items(self.returns)
        is_tuple = items is not None and is_closed(value)
        parts = list(zip(items or [], value)) if is_tuple else [(self.returns, value)]
        classes = [declared.class_of(annotation) for annotation, _ in parts]
        for index, (info, (_, part)) in enumerate(zip(classes, parts)):
            if not (info and self._shares_result and declared.is_record(info)):
                continue
            # As at run time: a layer that comes back alone is a new layer, not gradients.
            is_new = declared.is_layer(info) and not is_tuple
            if not is_new and classes.count(info) == 1 and self._families.count(info) <= 1:
                entries += declared.entries_within(
                    f"result[{index}]" if is_tuple else "result", part
                )
        self._check(entries)

    def _certain(self) -> declared.Bindings:
        return {name: self._bindings[name] for name in self._required}

    def _check(self, entries: list[Entry]) -> None:
        """Names that the function's arguments have not bound are free to take any size."""
        bindings, numbers = self._certain(), self._signature.numbers
        axes = [axis for entry in entries for axis in dims.parse(entry.dims)]
        self._signature.numbers = numbers | _numbers(axes)
        try:
            for entry in entries:
                _check_entry(entry, bindings)
        finally:
            self._signature.numbers = numbers


def shares_names_with_self(method: str) -> bool:
    """A private helper often reuses a name such as "dim" for another size."""
    return not method.startswith("_") or method == "__call__"


def _check_entry(entry: Entry, bindings: declared.Bindings) -> None:
    pattern = dims.parse(entry.dims)
    try:
        same_shape(entry.shape, dims.resolve(pattern, bindings))
        conflict = dims.bind(pattern, entry.shape, entry.name, bindings)
        if conflict:
            raise Mistake(f"{dims.show(conflict.found)} is not {dims.show(conflict.expected)}")
    except Mistake as why:
        found = f"{entry.name} has shape {dims.show(entry.shape)}"
        raise Mistake(f'{found}, but is declared "{entry.dims}": {why}') from None


def _patterns(annotation: Type | None) -> Iterator[dims.Pattern]:
    annotation = declared.without_none(annotation)
    for item in declared.tuple_items(annotation) or ():
        yield from _patterns(item)
    if mark := mark_of(annotation):
        yield declared.pattern_of(mark.dims)


def _axes(annotation: Type | None) -> list[dims.Axis]:
    return [axis for pattern in _patterns(annotation) for axis in pattern]


def _numbers(axes: Iterable[dims.Axis]) -> set[int]:
    return {int(axis.text) for axis in axes if axis.kind == "fixed"}


def _is_required(annotation: Type) -> bool:
    items = declared.tuple_items(annotation) or ()
    return not isinstance(get_proper_type(annotation), UnionType) and all(map(_is_required, items))
