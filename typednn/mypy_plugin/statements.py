"""Running through a function's statements, on shapes in place of arrays."""

from collections.abc import Iterator, Sequence

from mypy import nodes

from typednn.core.partial_shapes import same_shape
from typednn.mypy_plugin import declared, operators
from typednn.mypy_plugin.expressions import Evaluator, Variables, merged
from typednn.mypy_plugin.host import Host
from typednn.mypy_plugin.marks import NDARRAY, mark_of
from typednn.mypy_plugin.scope import Scope
from typednn.mypy_plugin.values import ANYTHING, Array, Value, note_tested

_CHECKED = "typednn.core.checked.checked"
_ROUNDS = 4  # in which a loop's shapes must settle


def check_module(module: nodes.MypyFile, host: Host) -> None:
    _Walker(host, Scope(host), module.defs, is_module=True).run(module.defs)


def check_function(function: nodes.FuncDef, host: Host) -> None:
    if function.is_dynamic() and not host.checks_untyped:
        return
    decorators = host.decorators_of(function)
    is_checked = any(isinstance(d, nodes.RefExpr) and d.fullname == _CHECKED for d in decorators)
    body = function.body.body
    with host.quiet(False):
        _Walker(host, Scope(host, function, is_checked), body, is_module=False).run(body)


class _Walker(Evaluator):
    """Each method that runs statements returns whether the code after them can be reached."""

    def __init__(
        self, host: Host, scope: Scope, body: Sequence[nodes.Statement], is_module: bool
    ) -> None:
        declarations = nodes.GlobalDecl | nodes.NonlocalDecl
        shared = {name for s in _walk(body) if isinstance(s, declarations) for name in s.names}
        parameters = scope.parameters.items()
        known = {var: ANYTHING if var.name in shared else value for var, value in parameters}
        super().__init__(host, known, shared)
        self._scope = scope
        self._is_module = is_module
        self._is_settling = False  # a loop's shapes, before anything in it is reported
        self._jumps: list[Variables] = []  # at each `break` and `continue` of the innermost loop

    def run(self, statements: Sequence[nodes.Statement]) -> bool:
        for statement in statements:
            mistakes = self.mistakes
            if not self._statement(statement):
                return False
            # A mistake raises. Were its unknown result to come round again, it would hide itself.
            is_assignment = isinstance(statement, nodes.AssignmentStmt)
            if self._is_settling and is_assignment and self.mistakes > mistakes:
                return False
        return True

    def _block(self, block: nodes.Block | None) -> bool:
        return block is None or (not block.is_unreachable and self.run(block.body))

    def _statement(self, statement: nodes.Statement) -> bool:
        match statement:
            case nodes.ExpressionStmt():
                self.evaluate(statement.expr)
            case nodes.AssignmentStmt():
                self._assignment(statement)
            case nodes.OperatorAssignmentStmt():
                operands = self.operands(statement.op, statement.lvalue, statement.rvalue)
                result = ANYTHING
                with self.reporting(statement):
                    result = operators.in_place(statement.op, *operands)
                if isinstance(statement.lvalue, nodes.NameExpr):
                    self.assign(statement.lvalue, result)
            case nodes.ReturnStmt():
                self._return(statement)
                return False
            case nodes.RaiseStmt():
                return False
            case nodes.BreakStmt() | nodes.ContinueStmt():
                self._jumps.append(dict(self.variables))
                return False
            case nodes.AssertStmt():
                return self.test(statement.expr) is not False
            case nodes.IfStmt():
                return self._if(statement)
            case nodes.ForStmt() | nodes.WhileStmt():
                self._loop(statement)
            case nodes.WithStmt():
                self._with(statement)
            case nodes.TryStmt():
                return self._try(statement)
            case nodes.MatchStmt():
                self._match(statement)
            case nodes.FuncDef() | nodes.Decorator() | nodes.ClassDef() if not self._is_module:
                for function in _functions(statement):
                    check_function(function, self.host)
            case nodes.ImportFrom() | nodes.ImportAll():
                self._forget([v for v in self.variables if v.name in _imported(statement, v)])
        return True

    def _assignment(self, statement: nodes.AssignmentStmt) -> None:
        if statement.is_alias_def or isinstance(statement.rvalue, nodes.TempNode):
            return
        value = self.evaluate(statement.rvalue)
        annotation = statement.type if statement.unanalyzed_type else None
        if annotation is not None and mark_of(annotation):
            promised = self._scope.assume(annotation)
            found, value = value, promised
            with self.reporting(statement):
                name = getattr(statement.lvalues[0], "name", "the value")
                self._scope.check_variable(name, annotation, found)
                if isinstance(found, Array):
                    value = Array(same_shape(found.shape, promised.shape), promised.is_integer)
        for target in statement.lvalues:
            self.assign(target, value)

    def _return(self, statement: nodes.ReturnStmt) -> None:
        mistakes = self.mistakes
        value = self.evaluate(statement.expr)
        is_arithmetic = isinstance(statement.expr, nodes.OpExpr)
        is_array = is_arithmetic or isinstance(value, Array) or self.mistakes > mistakes
        with self.reporting(statement):
            self._scope.check_result(value)
        returns = declared.without_none(self._scope.returns)
        info = declared.class_of(returns)
        if mark_of(returns) or (info and info.fullname == NDARRAY and is_array):
            self.host.excuse_any(statement)

    def _if(self, statement: nodes.IfStmt) -> bool:
        test = self.test(statement.expr[0])
        blocks = (statement.body[0], test is False), (statement.else_body, test is True)
        return self._alternatives(blocks)

    def _alternatives(self, blocks: Sequence[tuple[nodes.Block | None, bool]]) -> bool:
        """Run one of `blocks`. Those marked True are ruled out by the shapes themselves."""
        before, endings, is_live = self.variables, [], False
        was_conditional, self.is_conditional = self.is_conditional, True
        for block, is_dead in blocks:
            self.variables = dict(before)
            with self.host.quiet(is_dead):
                if self._block(block):
                    endings.append(self.variables)
                    is_live |= not is_dead
        self.variables = merged(endings)
        self.is_conditional = was_conditional or len(endings) < len(blocks)
        if endings and not is_live:
            self.host.fall_quiet()
        return bool(endings)

    def _loop(self, loop: nodes.ForStmt | nodes.WhileStmt) -> None:
        outer_jumps, start = self._jumps, len(self.assigned)
        was_settling, self._is_settling = self._is_settling, True
        with self.host.quiet():
            for _ in range(_ROUNDS):
                before = dict(self.variables)
                self._round(loop)
                if self.variables == before:
                    break
            else:
                self._forget(self.assigned[start:])
        self._is_settling = was_settling
        self._round(loop)
        self._jumps = outer_jumps
        self._alternatives([(loop.else_body, False), (None, False)])

    def _round(self, loop: nodes.ForStmt | nodes.WhileStmt) -> None:
        """One more pass through the body, or none."""
        test: Value = ANYTHING
        if isinstance(loop, nodes.ForStmt):
            self._jumps = [dict(self.variables)]
            self.assign_item(loop.index, loop.expr)
        else:
            test = self.test(loop.expr)
            self._jumps = [dict(self.variables)]
        with self.host.quiet(test is False):
            goes_on = self._block(loop.body)
        self.variables = merged(self._jumps + [self.variables] * goes_on)

    def _with(self, statement: nodes.WithStmt) -> None:
        for manager, target in zip(statement.expr, statement.target):
            self.evaluate(manager)
            if target is not None:
                self.assign(target, ANYTHING)
        before, start = dict(self.variables), len(self.assigned)
        if not self._block(statement.body):  # the manager may swallow an exception
            self.variables = before
            self._forget(self.assigned[start:])

    def _try(self, statement: nodes.TryStmt) -> bool:
        before, start = dict(self.variables), len(self.assigned)
        is_done = self._block(statement.body) and self._block(statement.else_body)
        endings = [self.variables] * is_done
        for handler in statement.handlers:
            self.variables = dict(before)
            self._forget(self.assigned[start:])
            if self._block(handler):
                endings.append(self.variables)
        self.variables = merged(endings) if endings else before
        if statement.finally_body is not None:
            self._forget(self.assigned[start:])
        return self._block(statement.finally_body) and bool(endings)

    def _match(self, statement: nodes.MatchStmt) -> None:
        """Patterns test and capture in too many ways to follow: nothing is known in the cases."""
        note_tested(self.evaluate(statement.subject))
        self._forget(list(self.variables))
        self._alternatives([(body, False) for body in (*statement.bodies, None)])

    def _forget(self, variables: Sequence[nodes.Var]) -> None:
        self.variables.update(dict.fromkeys(variables, ANYTHING))
        self.assigned += variables


def _imported(statement: nodes.ImportFrom | nodes.ImportAll, variable: nodes.Var) -> list[str]:
    if isinstance(statement, nodes.ImportAll):
        return [variable.name]
    return [alias or name for name, alias in statement.names]


def _functions(statement: nodes.Statement) -> Iterator[nodes.FuncDef]:
    if isinstance(statement, nodes.ClassDef):
        for member in statement.defs.body:
            yield from _functions(member)
    elif isinstance(statement, nodes.FuncDef | nodes.Decorator):
        yield statement.func if isinstance(statement, nodes.Decorator) else statement


def _walk(statements: Sequence[object]) -> Iterator[object]:
    """Every statement, however deeply it is nested."""
    for statement in statements:
        if isinstance(statement, list):
            yield from _walk(statement)
        elif statement is not None:
            yield statement
            yield from _walk([getattr(statement, name, None) for name in _NESTING])


_NESTING = ("body", "else_body", "finally_body", "handlers", "bodies", "defs", "func", "impl")
