"""A small writer of LLVM functions and modules."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from typednn.engines.native.target import Target

Operand = str | int

_LINES_A_FUNCTION = 40  # take LLVM as long as an empty function does
_LINES_A_PART = 150  # repay a thread


def _type_of(argument: str) -> str:
    return argument[: argument.index(">") + 1] if argument[0] == "<" else argument.split()[0]


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.python_objects: list[object] = []  # that its code calls, and so must live as long
        self.declarations: dict[str, None] = {}
        self._names: dict[tuple[str, str, str], str] = {}  # by result, parameters and body

    def define(self, function: "Function", name: str | None = None) -> str:
        """Add `function`, and return its name. Equal functions are shared."""
        key = function.returns, function.parameters, "\n".join(function.lines)
        return self._names.setdefault(key, name or f"f{len(self._names)}")

    def texts(self, most: int) -> list[str]:
        """Up to `most` parts that take about equally long to compile. Each declares the others."""
        costs = {key: key[2].count("\n") + _LINES_A_FUNCTION for key in self._names}
        totals = [0] * max(1, min(most, len(costs), sum(costs.values()) // _LINES_A_PART))
        parts = [[f'target triple = "{self.target.triple}"', *self.declarations] for _ in totals]
        for key in sorted(costs, key=costs.__getitem__, reverse=True):
            home = totals.index(min(totals))
            totals[home] += costs[key]
            returns, parameters, body = key
            head = f"{returns} @{self._names[key]}({parameters}) #0"
            for index, part in enumerate(parts):
                part.append(f"define {head} {{\n{body}\n}}" if index == home else f"declare {head}")
        attributes = f"attributes #0 = {{ {self.target.function_attributes} }}"
        return ["\n".join([*part, attributes]) for part in parts]


class Function:
    """Each method writes instructions, and returns the name of their result."""

    def __init__(self, module: Module, parameters: str, returns: str = "void") -> None:
        self.module, self.parameters, self.returns = module, parameters, returns
        self.lines = ["entry:"]
        self.block = "entry"
        self._numbers = itertools.count()
        self._known: dict[str, str] = {}

    def value(self, instruction: str) -> str:
        """An instruction without effects; a repeat in the same block is not written again."""
        name = self._known.get(instruction)
        if name is None:
            name = self._known[instruction] = f"%v{next(self._numbers)}"
            self.lines.append(f"{name} = {instruction}")
        return name

    def effect(self, instruction: str, *, has_result: bool = False) -> str:
        self._known = {}
        name = f"%v{next(self._numbers)}" if has_result else ""
        self.lines.append(f"{name} = {instruction}" if has_result else instruction)
        return name

    def call(self, returns: str, name: str, *arguments: str, pure: bool = False) -> str:
        """Call an intrinsic or a C function. Each argument is its type and its value."""
        types = ", ".join(_type_of(argument) for argument in arguments)
        self.module.declarations[f"declare {returns} @{name}({types})"] = None
        instruction = f"call {returns} @{name}({', '.join(arguments)})"
        return (
            self.value(instruction)
            if pure
            else self.effect(instruction, has_result=returns != "void")
        )

    def integer(self, op: str, a: Operand, b: Operand) -> str:
        return self.value(f"{op} i64 {a}, {b}")

    def offset(self, pointer: str, count: Operand, size: int = 1) -> str:
        """`pointer` moved by `count` items of `size` bytes."""
        if count == 0 or size == 0:
            return pointer
        distance = (
            count * size
            if isinstance(count, int)
            else count
            if size == 1
            else self.integer("mul", count, size)
        )
        return self.value(f"getelementptr i8, ptr {pointer}, i64 {distance}")

    def word(self, pointer: str, index: Operand, kind: str = "i64") -> str:
        return self.value(f"load {kind}, ptr {self.offset(pointer, index, 8)}")

    def set_word(self, pointer: str, index: Operand, value: Operand, kind: str = "i64") -> None:
        self.effect(f"store {kind} {value}, ptr {self.offset(pointer, index, 8)}")

    def stack(self, size: int) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.insert(1, f"{name} = alloca i8, i64 {size}, align 64")
        return name

    def new_label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.effect(f"{label}:")
        self.block = label

    @contextmanager
    def when(self, condition: str, *, rarely: bool = False) -> Iterator[None]:
        inside, after = self.new_label(), self.new_label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 9999}' * rarely
        self.effect(f"br i1 {condition}, label %{inside}, label %{after}{weights}")
        self.start(inside)
        yield
        self.effect(f"br label %{after}")
        self.start(after)

    @contextmanager
    def forever(self) -> Iterator[Callable[[str], None]]:
        """A loop; what it yields leaves the loop if a condition holds."""
        top, after = self.new_label(), self.new_label()

        def leave_if(condition: str) -> None:
            onward = self.new_label()
            self.effect(f"br i1 {condition}, label %{after}, label %{onward}")
            self.start(onward)

        self.effect(f"br label %{top}")
        self.start(top)
        yield leave_if
        self.effect(f"br label %{top}")
        self.start(after)

    def fold(
        self,
        start: Operand,
        stop: Operand,
        kind: str,
        initial: Sequence[str],
        body: Callable[[str, list[str]], Sequence[str] | None],
    ) -> list[str]:
        """`values = body(index, values)` for each index. It runs at least once."""
        before, top, after = self.block, self.new_label(), self.new_label()
        index, *values = (f"%v{next(self._numbers)}" for _ in range(len(initial) + 1))
        self.effect(f"br label %{top}")
        self.start(top)
        marker = f"; the values that enter {top}"
        self.lines.append(marker)
        results = list(body(index, values) or ())
        following = self.integer("add nuw nsw", index, 1)
        self.effect(
            f"br i1 {self.integer('icmp slt', following, stop)}, label %{top}, label %{after}"
        )
        entering = [
            (index, "i64", start, following),
            *zip(values, itertools.repeat(kind), initial, results),
        ]
        self.lines[self.lines.index(marker)] = "\n".join(
            f"{name} = phi {of} [{first}, %{before}], [{later}, %{self.block}]"
            for name, of, first, later in entering
        )
        self.start(after)
        return results

    def repeat(self, count: Operand, body: Callable[[Operand], None], start: Operand = 0) -> None:
        """`body(index)` for each index from `start` to below `count`."""
        if isinstance(count, int) and isinstance(start, int):
            if count == start + 1:
                body(start)
            elif count > start:
                self.fold(start, count, "", [], lambda index, _: body(index))
            return
        with self.when(self.integer("icmp slt", start, count)):
            self.fold(start, count, "", [], lambda index, _: body(index))
