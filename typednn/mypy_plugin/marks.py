"""Keeping dimension strings and `Dim` marks on mypy's types, and reading them back.

mypy stores both carriers in its cache, and its daemon sees when they change.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from mypy.nodes import TypeAlias
from mypy.semanal import SemanticAnalyzer
from mypy.types import (
    Instance,
    LiteralType,
    RawExpressionType,
    Type,
    TypeAliasType,
    UnboundType,
    get_proper_type,
)

NDARRAY = "numpy.ndarray"
_KEY = "<typednn>"
_DIM_ALIAS = "typednn.core.annotations.DimInt"
_DIM_CALL = re.compile(rb"""[\w.]+\[\s*int\s*,\s*(?:\w+\.)*Dim\(\s*["'](\w+)["']\s*\)""")
_INTEGERS = re.compile(r"U?Int(eger|\d*)")


class Mark(NamedTuple):
    """What an annotation such as `Int[Array, "batch time"]` says."""

    dims: str
    is_integer: bool


def mark(plain: Type, written: UnboundType, analyzer: SemanticAnalyzer) -> Type:
    """`plain`, which is what mypy makes of `written`, carrying what mypy dropped."""
    proper = get_proper_type(plain)
    if len(written.args) != 2 or not isinstance(proper, Instance):
        return plain
    family = written.name.rpartition(".")[2]
    if proper.type.fullname == "builtins.int":
        name = _dim_name(written, analyzer.cur_mod_node.path)
        alias = analyzer.lookup_fully_qualified_or_none(_DIM_ALIAS)
        if name and alias and isinstance(alias.node, TypeAlias):
            return TypeAliasType(alias.node, [_literal(name, analyzer)], plain.line, plain.column)
    elif proper.type.fullname == NDARRAY and family != "Annotated" and len(proper.args) == 2:
        dims, dtype = _string(written.args[1]), get_proper_type(proper.args[1])
        if dims is not None and isinstance(dtype, Instance):
            # On the dtype, since mypy erases the extra attributes of a union's members in place.
            dtype = dtype.copy_with_extra_attr(_KEY, _literal(f"{family}:{dims}", analyzer))
            return proper.copy_modified(args=[proper.args[0], dtype])
    return plain


def mark_of(declared: Type | None) -> Mark | None:
    array = get_proper_type(declared)
    if not (isinstance(array, Instance) and array.type.fullname == NDARRAY and array.args):
        return None
    dtype = get_proper_type(array.args[-1])
    if not (isinstance(dtype, Instance) and dtype.extra_attrs and _KEY in dtype.extra_attrs.attrs):
        return None
    family, _, dims = _text(dtype.extra_attrs.attrs[_KEY]).partition(":")
    return Mark(dims, bool(_INTEGERS.fullmatch(family)))


def dim_of(declared: Type) -> str | None:
    """The name in `Annotated[int, Dim(name)]`."""
    alias = declared.alias if isinstance(declared, TypeAliasType) else None
    if isinstance(declared, TypeAliasType) and alias and alias.fullname == _DIM_ALIAS:
        return _text(declared.args[0])
    return None


def _string(argument: Type) -> str | None:
    """mypy has parsed the string as a type, if it looked like one."""
    if isinstance(argument, RawExpressionType):
        return argument.literal_value if isinstance(argument.literal_value, str) else None
    text: str | None = getattr(argument, "original_str_expr", None)
    return text


def _dim_name(written: UnboundType, path: str) -> str | None:
    """Read from the source, because mypy's parser keeps nothing of a call inside a type."""
    if not os.path.isfile(path):
        return None
    lines = Path(path).read_bytes().splitlines()[written.line - 1 :]
    found = _DIM_CALL.match(b"".join(lines)[written.column :])
    return found[1].decode() if found else None


def _literal(text: str, analyzer: SemanticAnalyzer) -> LiteralType:
    return LiteralType(text, analyzer.named_type("builtins.str"))


def _text(stored: Type) -> str:
    literal = get_proper_type(stored)
    return str(literal.value) if isinstance(literal, LiteralType) else ""
