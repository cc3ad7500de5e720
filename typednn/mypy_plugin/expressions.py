"""Working out what is known of each expression."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence

from mypy import nodes
from mypy.server.subexpr import get_subexpressions
from mypy.types import Instance, get_proper_type

from typednn.core.partial_shapes import Mistake, Unsure
from typednn.mypy_plugin import calls, declared, library, operators, rules
from typednn.mypy_plugin.host import Host
from typednn.mypy_plugin.layers import MistakeAt
from typednn.mypy_plugin.rules import creation, reductions
from typednn.mypy_plugin.values import (
    ANYTHING,
    INTEGER,
    NUMBER,
    Array,
    Class,
    Function,
    Record,
    Rule,
    Run,
    Value,
    either,
    is_closed,
    lasting,
    note_assumed_equal,
    note_tested,
)

Variables = dict[nodes.Var, Value]


class Evaluator:
    def __init__(self, host: Host, variables: Variables, untracked: set[str]) -> None:
        self.host = host
        self.variables = variables
        self.mistakes = 0
        self.is_conditional = False  # whether only some calls reach the present code
        self._is_testing = False
        self.assigned: list[nodes.Var] = []
        self._untracked = untracked  # the names that other functions assign to

    @contextlib.contextmanager
    def reporting(self, where: nodes.Context) -> Iterator[None]:
        try:
            yield
        except Unsure:
            pass
        except Mistake as mistake:
            parts = where.args if isinstance(where, nodes.CallExpr) else []
            if isinstance(mistake, MistakeAt) and _is_plain_list(where) and len(parts) > 1:
                where = parts[min(mistake.index, len(parts) - 1)]
            self.host.report(str(mistake), where)
            self.mistakes += 1

    def evaluate(self, expression: nodes.Expression | None) -> Value:
        if expression is None:
            return None
        with self.reporting(expression):
            value = self._evaluate(expression)
            if self._is_testing and not isinstance(value, tuple):
                note_tested(value)
            return value
        return ANYTHING

    def test(self, condition: nodes.Expression) -> Value:
        """Evaluate a condition. Past it, the code may rely on any size that it has read."""
        was_testing, self._is_testing = self._is_testing, True
        value = self.evaluate(condition)
        self._is_testing = was_testing
        return value

    def operands(self, symbol: str, *sides: nodes.Expression) -> list[Value]:
        values = [self.evaluate(side) for side in sides]
        if self.is_conditional and symbol != "@":
            note_assumed_equal(*values)
        return values

    def assign(self, target: nodes.Expression, value: Value) -> None:
        match target:
            case nodes.NameExpr(node=nodes.Var() as variable):
                is_tracked = variable.name not in self._untracked
                self.variables[variable] = lasting(value) if is_tracked else ANYTHING
                self.assigned.append(variable)
            case nodes.TupleExpr(items=targets) | nodes.ListExpr(items=targets):
                for part, item in zip(targets, _unpack(value, targets)):
                    self.assign(part.expr if isinstance(part, nodes.StarExpr) else part, item)
            case nodes.MemberExpr(expr=nodes.NameExpr() as owner):
                self.forget_sizes(owner)
            case nodes.IndexExpr(index=index):
                self.evaluate(index)

    def forget_sizes(self, name: nodes.NameExpr) -> None:
        """The object has been changed in place."""
        value = self.evaluate(name)
        self.assign(name, Record(value.info) if isinstance(value, Record) else ANYTHING)

    def assign_item(self, target: nodes.Expression, iterable: nodes.Expression) -> None:
        """Give a loop's variable its value."""
        source = self.evaluate(iterable)
        if isinstance(source, Array):
            self.assign(target, operators.item_of(source))
        else:
            self.assign(target, self._from_type(target, numbers=(INTEGER,)))

    def branch(
        self, test: Value, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> tuple[Value, Value]:
        """Run two alternatives, each from the present variables, and keep what both leave true."""
        before, results, endings = self.variables, [], []
        was_conditional, self.is_conditional = self.is_conditional, True
        for is_dead, run in ((test is False, then), (test is True, otherwise)):
            self.variables = dict(before)
            with self.host.quiet(is_dead):
                results.append(run())
            endings.append(self.variables)
        self.variables, self.is_conditional = merged(endings), was_conditional
        return results[0], results[1]

    def _evaluate(self, expression: nodes.Expression) -> Value:
        evaluate = self.evaluate
        match expression:
            case nodes.IntExpr() | nodes.StrExpr():
                return expression.value
            case nodes.FloatExpr() | nodes.ComplexExpr():
                return NUMBER
            case nodes.EllipsisExpr():
                return ...
            case nodes.NameExpr():
                return self._reference(expression)
            case nodes.MemberExpr():
                return self._member(expression)
            case nodes.TupleExpr():
                return tuple(self._items(expression.items))
            case nodes.ListExpr():
                return self._items(expression.items)
            case nodes.SliceExpr():
                bounds = (expression.begin_index, expression.end_index, expression.stride)
                return slice(*map(evaluate, bounds))
            case nodes.IndexExpr(analyzed=None):
                base = evaluate(expression.base)
                return operators.subscript(base, evaluate(expression.index))
            case nodes.UnaryExpr():
                return operators.unary(expression.op, evaluate(expression.expr))
            case nodes.OpExpr(op="and" | "or"):
                return self._logical(expression)
            case nodes.OpExpr(analyzed=None):
                operands = self.operands(expression.op, expression.left, expression.right)
                return operators.binary(expression.op, *operands)
            case nodes.ComparisonExpr():
                operands = [evaluate(operand) for operand in expression.operands]
                results = list(map(operators.compare, expression.operators, operands, operands[1:]))
                return results[0] if len(results) == 1 else ANYTHING
            case nodes.ConditionalExpr(if_expr=then, else_expr=otherwise):
                test = self.test(expression.cond)
                return either(
                    *self.branch(test, lambda: evaluate(then), lambda: evaluate(otherwise))
                )
            case nodes.AssignmentExpr():
                value = evaluate(expression.value)
                self.assign(expression.target, value)
                return value
            case nodes.CallExpr(analyzed=None):
                return self._call(expression)
            case nodes.CallExpr(analyzed=nodes.CastExpr(expr=inner)):
                evaluate(inner)  # a cast is the way to tell the plugin that it is wrong
            case nodes.ListComprehension() | nodes.SetComprehension():
                evaluate(expression.generator)
            case nodes.GeneratorExpr():
                self._comprehension(expression, [expression.left_expr])
            case nodes.DictionaryComprehension():
                self._comprehension(expression, [expression.key, expression.value])
            case nodes.DictExpr():
                for key, item in expression.items:
                    evaluate(key)
                    evaluate(item)
            case nodes.SetExpr():
                self._items(expression.items)
            case nodes.YieldExpr() | nodes.YieldFromExpr() | nodes.AwaitExpr():
                evaluate(expression.expr)
            case _:
                self._forget_assignments(expression)
        return ANYTHING

    def _reference(self, expression: nodes.RefExpr) -> Value:
        node = expression.node
        if node in self.variables:
            value = self.variables[node]
            return self._from_type(expression, numbers=()) if value is ANYTHING else value
        if node is None:
            return ANYTHING
        if node.fullname in _CONSTANTS:
            return _CONSTANTS[node.fullname]
        if known := self._rule_for(node):
            return known
        if isinstance(node, nodes.TypeInfo):
            return Class(node)
        if not isinstance(node, nodes.Var):
            return calls.function_of(node, node.name) or ANYTHING
        if type(node.final_value) is int:
            return node.final_value
        if node.is_final and not node.is_inferred:
            return declared.value_of(node.type, {})
        return self._from_type(expression)

    def _rule_for(self, node: nodes.SymbolNode) -> Rule | None:
        name = node.name
        if node.fullname in operators.BY_FULL_NAME:
            return Rule(name, operators.BY_FULL_NAME[node.fullname])
        if name in rules.FUNCTIONS and self.host.exports("numpy", node):
            return Rule(name, rules.FUNCTIONS[name], is_numpy=True)
        if name == "norm" and self.host.exports("numpy.linalg", node):
            return Rule(name, reductions.norm, is_numpy=True)
        if node.fullname in library.RULES:
            return Rule(name, library.RULES[node.fullname], (self.host,))
        return None

    def _member(self, expression: nodes.MemberExpr) -> Value:
        owner = expression.expr
        if isinstance(owner, nodes.RefExpr) and isinstance(owner.node, nodes.MypyFile):
            return self._reference(expression)
        base, name = self.evaluate(owner), expression.name
        if isinstance(base, Array):
            if name == "resize" and isinstance(owner, nodes.NameExpr):
                self.forget_sizes(owner)
            return operators.array_attribute(base, name)
        if isinstance(base, Record) and base.info.name == "Generator" and name in creation.DRAWS:
            return Rule(name, creation.DRAWS[name], is_numpy=True)
        if isinstance(base, Record | Class):
            value = library.attribute(base, name, self.host)
            return self._from_type(expression) if value is ANYTHING else value
        return self._from_type(expression)

    def _call(self, expression: nodes.CallExpr) -> Value:
        callee = self.evaluate(expression.callee)
        args: list[Value] = []
        kwargs: dict[str, Value] = {}
        for kind, name, argument in zip(
            expression.arg_kinds, expression.arg_names, expression.args
        ):
            value = self.evaluate(argument)
            if kind == nodes.ARG_STAR:
                args += _spread(value)
            elif kind == nodes.ARG_POS:
                args.append(value)
            else:
                kwargs[name or "**"] = value
        result = ANYTHING
        if isinstance(callee, Record):
            callee = library.attribute(callee, "__call__", self.host)
        if isinstance(callee, Rule) and callee.is_numpy:
            return operators.apply_numpy(callee.name, callee.apply, [*callee.bound, *args], kwargs)
        if isinstance(callee, Rule):
            result = operators.apply(callee.apply, [*callee.bound, *args], kwargs)
        elif isinstance(callee, Class):
            result = library.construct(callee.info, args, kwargs, self.host)
            note_tested(args if self._is_testing else ())
        else:
            if isinstance(callee, Function):
                result = calls.call(callee, args, kwargs, self.host)
            if not isinstance(result, Array | Record):
                self._note_inspected(expression.callee, [*args, *kwargs.values()])
        return self._from_type(expression, numbers=()) if result is ANYTHING else result

    def _note_inspected(self, callee: nodes.Expression, arguments: list[Value]) -> None:
        """As in `require_equal(n, m)`, `check_square(a)` or `if is_square(a)`."""
        note_tested(arguments)
        name = getattr(callee, "name", "")
        if _VALIDATOR.search(name) or (self._is_testing and name != "isinstance"):
            note_tested([value.shape for value in arguments if isinstance(value, Array)])

    def _from_type(
        self, expression: nodes.Expression, numbers: Sequence[Value] = (INTEGER, NUMBER)
    ) -> Value:
        """What mypy's type says. It is not trusted on numbers where it may have lost an array."""
        if isinstance(expression, nodes.TupleExpr):
            return tuple(self._from_type(item, numbers) for item in expression.items)
        found = get_proper_type(self.host.type_of(expression))
        value = declared.value_of(found, None) if isinstance(found, Instance) else ANYTHING
        return value if isinstance(value, Array | Record) or value in numbers else ANYTHING

    def _items(self, expressions: Sequence[nodes.Expression]) -> list[Value]:
        items: list[Value] = []
        for item in expressions:
            is_starred = isinstance(item, nodes.StarExpr)
            value = self.evaluate(item.expr if isinstance(item, nodes.StarExpr) else item)
            items += _spread(value) if is_starred else [value]
        return items

    def _logical(self, expression: nodes.OpExpr) -> Value:
        left = self.evaluate(expression.left)
        goes_on = (left == (expression.op == "and")) if isinstance(left, bool) else ANYTHING
        right, _ = self.branch(goes_on, lambda: self.evaluate(expression.right), lambda: None)
        if isinstance(goes_on, bool):
            return right if goes_on else left
        return right if right is (expression.op == "or") else ANYTHING

    def _comprehension(
        self,
        loops: nodes.GeneratorExpr | nodes.DictionaryComprehension,
        results: list[nodes.Expression | None],
    ) -> None:
        self._forget_assignments(loops)
        tests: list[Value] = []
        for target, iterable, conditions in zip(loops.indices, loops.sequences, loops.condlists):
            self.assign_item(target, iterable)
            tests += self._items(conditions)
        with self.host.quiet(any(test is False for test in tests)):
            for result in results:
                self.evaluate(result)
        self._forget_assignments(loops)

    def _forget_assignments(self, expression: nodes.Expression) -> None:
        for part in get_subexpressions(expression):
            if isinstance(part, nodes.AssignmentExpr):
                self.assign(part.target, ANYTHING)


_VALIDATOR = re.compile("assert|check|ensure|require_|validate|verify")
_CONSTANTS: dict[str, Value] = {
    "builtins.None": None,
    "builtins.True": True,
    "builtins.False": False,
    "numpy.newaxis": None,
}


def merged(endings: Sequence[Variables]) -> Variables:
    """What holds whichever of these ways the code took."""
    return {
        variable: functools.reduce(either, (one.get(variable, ANYTHING) for one in endings))
        for variable in {variable for ending in endings for variable in ending}
    }


def _spread(value: Value) -> Sequence[Value]:
    return value if isinstance(value, tuple | list) else [Run()]


def _unpack(value: Value, targets: Sequence[nodes.Expression]) -> Sequence[Value]:
    """The item for each of `targets`, one of which may be starred."""
    stars = [index for index, target in enumerate(targets) if isinstance(target, nodes.StarExpr)]
    if not isinstance(value, tuple | list):
        return [ANYTHING] * len(targets)
    if not stars and is_closed(value) and len(value) != len(targets):
        return [ANYTHING] * len(targets)
    if not stars:
        note_tested([item for item in value if isinstance(item, Run)])
    star = stars[0] if stars else len(targets)
    return [
        ANYTHING
        if index == star
        else operators.subscript(tuple(value), index - len(targets) * (index > star))
        for index in range(len(targets))
    ]


def _is_plain_list(call: nodes.Context) -> bool:
    """Whether each argument is one part of a model, in order."""
    return isinstance(call, nodes.CallExpr) and nodes.ARG_STAR not in call.arg_kinds
