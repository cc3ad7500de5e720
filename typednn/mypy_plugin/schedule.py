"""Getting a turn once mypy has checked a function or a module's top level.

mypy has no hook for that. But it asks the plugin about every call, and it has a queue of functions
to come back to. So the plugin notes where each question came from, and queues a function of its
own whose one call is to itself. That works alike in a plain run, in parallel and in the daemon.
"""

from typing import Any

from mypy.checker import DeferredNode, TypeChecker
from mypy.checker_state import checker_state
from mypy.nodes import Block, CallExpr, ExpressionStmt, FuncDef, MypyFile, TempNode
from mypy.plugin import FunctionContext
from mypy.scope import SavedScope
from mypy.semanal import SemanticAnalyzer
from mypy.traverser import has_return_statement
from mypy.types import CallableType, Instance, NoneType, Type

from typednn.mypy_plugin.host import Host
from typednn.mypy_plugin.statements import check_function, check_module

RUN = "<check shapes>"
_NOTHING = "<nothing>"


class Schedule:
    def __init__(self) -> None:
        self._waiting: dict[str, dict[FuncDef | MypyFile, SavedScope]] = {}

    def note_current_code(self) -> None:
        checker: Any = checker_state.type_checker
        if checker is None or checker.is_stub or checker.path in checker.errors.ignored_files:
            return
        code = checker.scope.top_level_function() or checker.tree
        waiting = self._waiting.setdefault(checker.tree.fullname, {})
        if code not in waiting:
            waiting[code] = checker.tscope.save()
        _queue_last(checker)

    def run(self, ctx: FunctionContext) -> Type:
        checker = ctx.api
        assert isinstance(checker, TypeChecker)
        for code, scope in self._waiting.pop(checker.tree.fullname, {}).items():
            if isinstance(code, MypyFile):
                check_module(code, Host(checker, (scope[0], None, None)))
            else:
                check_function(code, Host(checker, scope))
        return ctx.default_return_type


def ensure_noted(analyzer: SemanticAnalyzer) -> None:
    """Give the function being analyzed a call that does nothing: `return x` may be all it has."""
    function = analyzer.statement
    if isinstance(function, FuncDef) and has_return_statement(function):
        first: Any = function.body.body[0]
        if not isinstance(getattr(getattr(first, "expr", None), "callee", None), TempNode):
            call = _call(_signature(_NOTHING, analyzer.named_type("builtins.function")))
            call.set_line(first)
            function.body.body.insert(0, call)


def _queue_last(checker: TypeChecker) -> None:
    """Last, so that the functions which mypy has put off itself have their types by then."""
    queue = checker.deferred_nodes
    if queue and queue[-1].node.name == RUN:
        return
    signature = _signature(RUN, checker.named_type("builtins.function"))
    function = FuncDef(RUN, [], Block([_call(signature)]), signature)
    function._fullname = RUN
    function.def_or_infer_vars = True  # or mypy skips it while it checks the module's top level
    queue[:] = [entry for entry in queue if entry.node.name != RUN]
    queue.append(DeferredNode(function, None))


def _signature(name: str, fallback: Instance) -> CallableType:
    return CallableType([], [], [], NoneType(), fallback, name=name)


def _call(callee: CallableType) -> ExpressionStmt:
    return ExpressionStmt(CallExpr(TempNode(callee), [], [], []))
