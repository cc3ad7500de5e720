"""What the check of one function asks of mypy, and what it tells mypy."""

import contextlib
from collections.abc import Iterator

from mypy.checker import TypeChecker
from mypy.errorcodes import NO_ANY_RETURN, ErrorCode
from mypy.nodes import Context, Decorator, Expression, FuncDef, SymbolNode, TypeInfo
from mypy.scope import SavedScope, Scope
from mypy.types import Type

SHAPE = ErrorCode("shape", "Check that the shapes of arrays agree", "typednn")


class Host:
    def __init__(self, checker: TypeChecker, scope: SavedScope) -> None:
        self._checker = checker
        # The daemon files errors and dependencies under the function that they belong to.
        self._scope = Scope()
        module, owner, function = scope
        self._scope.module = module
        self._scope.classes = [owner] if owner else []
        self._scope.function = function
        self._is_quiet = False
        self.checks_untyped = checker.options.check_untyped_defs

    def report(self, message: str, where: Context) -> None:
        if self._is_quiet:
            return
        errors = self._checker.errors
        outer, errors.scope = errors.scope, self._scope
        self._checker.fail(message, where, code=SHAPE)
        errors.scope = outer

    @contextlib.contextmanager
    def quiet(self, is_quiet: bool = True) -> Iterator[None]:
        before = self._is_quiet
        self._is_quiet |= is_quiet
        yield
        self._is_quiet = before

    def fall_quiet(self) -> None:
        """The rest of the block is ruled out by the shapes themselves."""
        self._is_quiet = True

    def excuse_any(self, statement: Context) -> None:
        """Withdraw "Returning Any": NumPy's stubs lose track of arrays in most arithmetic."""
        found = self._checker.errors.error_info_map
        path = self._checker.path
        if path in found:
            found[path] = [
                error
                for error in found[path]
                if error.code != NO_ANY_RETURN or error.line != statement.line
            ]
            if not found[path]:
                del found[path]

    def type_of(self, expression: Expression) -> Type | None:
        return self._checker.lookup_type_or_none(expression)

    def exports(self, module: str, node: SymbolNode) -> bool:
        """Whether `node` is what `module` offers under the node's own name."""
        tree = self._checker.modules.get(module)
        found = tree.names.get(node.name) if tree else None
        return found is not None and found.node is node

    def decorators_of(self, function: FuncDef) -> list[Expression]:
        """Empty for a function inside another, which no symbol table holds."""
        found = (function.info or self._checker.tree).names.get(function.name)
        return found.node.decorators if found and isinstance(found.node, Decorator) else []

    def class_named(self, fullname: str) -> TypeInfo:
        module, _, name = fullname.rpartition(".")
        info = self._checker.modules[module].names[name].node
        assert isinstance(info, TypeInfo)
        return info

    def member(self, owner: TypeInfo, name: str) -> SymbolNode | None:
        """Look up a member, and have this code checked again when that member changes."""
        for base in owner.mro[:-1]:
            self._checker.module_refs.add(base.module_name)
            self._checker.tree.alias_deps[self._scope.current_target()].add(
                f"{base.fullname}.{name}"
            )
        found = owner.get(name)
        return found.node if found else None
