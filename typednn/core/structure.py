"""Taking a tree apart into its arrays and putting it together again, quickly.

Both directions are generated as straight-line Python, once for each signature, as a call of a small
compiled function does little else.
"""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Array, DType, Shape
from typednn.core.freeze import FrozenDict, FrozenList
from typednn.core.memo import Memo
from typednn.core.nodes import children, is_array, is_record
from typednn.core.record import Role
from typednn.core.signature import Unhashable, signature


class Leaf(NamedTuple):
    path: str
    shape: Shape
    dtype: DType
    role: Role
    in_record: bool


class Structure:
    """All of a tree but the numbers. It holds no array, so caching it keeps no model alive.

    `build` trusts its caller: the arrays must match `leaves`, and those in records be frozen.
    """

    flatten: Callable[[Any], list[Array]]
    build: Callable[[Sequence[Array]], Any]

    def __init__(self, tree: Any) -> None:
        self.leaves: list[Leaf] = []
        self.unhashable: list[str] = []  # paths of values that the signature cannot tell apart
        self.classes: set[type] = set()
        self.containers: set[type] = set()  # those classes, and the kinds of tuple and so on
        self.settings: list[Any] = []
        self._names: dict[str, Any] = {"new": object.__new__, "put": object.__setattr__}
        self._reads: list[str] = []
        self._writes: list[str] = []
        self._once: list[str] = []
        self._arrays: list[str] = []
        self._locals = itertools.count()
        result = self._visit(tree, "tree", "", "weight", in_record=False)
        floats = [leaf for leaf in self.leaves if leaf.dtype.kind == "f"]
        # The first stands for a model's.
        self.precision = np.dtype(floats[0].dtype.type) if floats else None
        self.trained = [leaf.path for leaf in floats if leaf.role != "state"]
        self.has_state = any(leaf.role == "state" for leaf in self.leaves)
        self.is_native = all(leaf.dtype.isnative for leaf in self.leaves)
        flatten = ["def flatten(tree):", *self._reads, f"return [{', '.join(self._arrays)}]"]
        build = ["def build(arrays):", *self._writes, f"return {result}"]
        exec("\n".join([*self._once, "\n ".join(flatten), "\n ".join(build)]), self._names)
        self.flatten, self.build = self._names["flatten"], self._names["build"]

    def _name(self, value: Any) -> str:
        name = f"constant{len(self._names)}"
        self._names[name] = value
        return name

    def _visit(self, node: Any, source: str, path: str, role: Role, in_record: bool) -> str:
        """Add the lines that read `node` from `source`; return the expression that rebuilds it."""
        if is_array(node):
            self.leaves.append(Leaf(path.lstrip("."), node.shape, node.dtype, role, in_record))
            self._arrays.append(source)
            return f"arrays[{len(self.leaves) - 1}]"
        parts = children(node)
        if parts is None:
            self.settings.append(node)
            if isinstance(signature(node), Unhashable):
                self.unhashable.append(path.lstrip("."))
            return self._name(node)

        self.containers.add(type(node))
        local = f"node{next(self._locals)}"
        leaves, reads, writes = len(self.leaves), len(self._reads), len(self._writes)
        self._reads.append(f"{local} = {source}")
        steps = [step for step, _ in parts]
        roles = [role] * len(parts)
        if isinstance(node, dict):
            steps = [f"[{self._name(key)}]" for key in node]
        elif dataclasses.is_dataclass(node):
            self.classes.add(type(node))
            roles = [_inner_role(role, field) for field in dataclasses.fields(node)]
        built = [
            self._visit(child, local + step, path + shown, inner, in_record or is_record(node))
            for (shown, child), step, inner in zip(parts, steps, roles)
        ]
        rebuilt = self._rebuilt(node, local, steps, built)
        if len(self.leaves) == leaves:
            del self._reads[reads:]
            if is_record(node):  # it cannot change, so one copy serves every tree
                self._once += self._writes[writes:]
                del self._writes[writes:]
        return rebuilt

    def _rebuilt(self, node: Any, local: str, steps: list[str], built: list[str]) -> str:
        kind = self._name(type(node))
        if not dataclasses.is_dataclass(node):
            if isinstance(node, dict):
                pairs = ", ".join(f"{step[1:-1]}: {item}" for step, item in zip(steps, built))
                return f"{kind}({{{pairs}}})" if type(node) is FrozenDict else f"{{{pairs}}}"
            items = "".join(f"{item}, " for item in built)
            if isinstance(node, list):
                return f"{kind}([{items}])" if type(node) is FrozenList else f"[{items}]"
            return f"{kind}({items})" if hasattr(node, "_fields") else f"({items})"
        self._writes.append(f"{local} = new({kind})")
        fields = {step[1:]: item for step, item in zip(steps, built)}
        if is_record(node):
            fields["_signature"] = self._name(signature(node))
            pairs = ", ".join(f"{name!r}: {item}" for name, item in fields.items())
            self._writes.append(f"put({local}, '__dict__', {{{pairs}}})")
        else:
            self._writes += [f"put({local}, {name!r}, {item})" for name, item in fields.items()]
        return local


def _inner_role(outer: Role, field: dataclasses.Field[Any]) -> Role:
    """A role covers all that its field holds, unless something inside is trained even less."""
    order: list[Role] = ["weight", "no_decay", "state"]
    inner: Role = field.metadata.get("role", "weight")
    return max(outer, inner, key=order.index)


_structures: Memo[Hashable, Structure] = Memo(512)


def structure_of(tree: Any) -> Structure:
    key = getattr(tree, "_signature", None) or signature(tree)
    structure = _structures.get(key)
    if structure is None:
        structure = Structure(tree)
        if not structure.unhashable:
            _structures.remember(key, structure)
    return structure
