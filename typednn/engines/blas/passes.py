"""A chain of element-wise operations as machine code, for matrices of any size."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import DType, Shape
from typednn.core.memo import Memo
from typednn.engines.native import target
from typednn.engines.native.addresses import data_offset
from typednn.engines.native.emit import access
from typednn.engines.native.emit.operations import OPERATIONS, cast
from typednn.engines.native.emit.text import Function, Module, Operand
from typednn.engines.native.emit.vectors import Vectors, constant_vector
from typednn.engines.native.machine import MachineCode
from typednn.graph.node import Node

_INDEX = np.dtype(np.int64)


class Term(NamedTuple):
    """`detail` is a literal's bytes, whether an input varies by row and by column, or else the
    places of the arguments among earlier terms."""

    op: str
    dtype: DType
    detail: Any


class Recipe(NamedTuple):
    terms: tuple[Term, ...]
    results: tuple[int, ...]

    @property
    def inputs(self) -> int:
        return sum(term.op == "input" for term in self.terms)


@dataclass
class Pass:
    """`function` takes the rows and columns of `shape`, then each input and result in C order.

    It reads an element of every input before it writes one, so a result may replace an input.
    """

    recipe: Recipe
    shape: Shape
    dtypes: list[DType]  # of the inputs
    function: Callable[..., None] = field(init=False)  # set by `compile_passes`


def pass_for(chain: list[Node], outputs: list[Node]) -> tuple[Pass, list[Node]]:
    """With the nodes that it reads."""
    shape = (1, *chain[0].shape)[-2:]
    sources = {arg: _unspread(arg) for node in chain for arg in node.args if arg not in chain}
    literals = {x: None for x in sources.values() if x.op == "constant" and x.size == 1}
    inputs = [x for x in dict.fromkeys(sources.values()) if x not in literals]
    if all(x.size in (1, chain[0].size) for x in inputs):  # one long row fills its vectors
        varies, shape = [(False, x.size > 1) for x in inputs], (1, chain[0].size)
    else:
        varies = [
            (rows > 1, columns > 1) for *_, rows, columns in ((1, 1, *x.shape) for x in inputs)
        ]
    places = {node: place for place, node in enumerate([*inputs, *literals, *chain])}
    terms = [Term("input", x.dtype, along) for x, along in zip(inputs, varies)]
    terms += [Term("literal", x.dtype, x.attrs["value"].tobytes()) for x in literals]
    terms += [
        Term(node.op, node.dtype, tuple(places[sources.get(arg, arg)] for arg in node.args))
        for node in chain
    ]
    recipe = Recipe(tuple(terms), tuple(places[node] for node in outputs))
    return Pass(recipe, shape, [x.dtype for x in inputs]), inputs


def _unspread(node: Node) -> Node:
    return _unspread(node.args[0]) if node.op == "broadcast" else node


_functions: Memo[Recipe, Callable[..., None]] = Memo(256)


def compile_passes(passes: list[Pass]) -> None:
    """Those not seen before are compiled together."""
    found: dict[Recipe, Any] = {each.recipe: _functions.get(each.recipe) for each in passes}
    module = Module(target.host())
    names = {recipe: _define(module, recipe) for recipe, function in found.items() if not function}
    if names:
        code = MachineCode(module)
        for recipe, name in names.items():
            arrays = [ctypes.py_object] * (recipe.inputs + len(recipe.results))
            prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, *arrays)
            found[recipe] = _functions.remember(recipe, prototype(code.address(name)))
            found[recipe].code = code  # which must live as long
    for each in passes:
        each.function = found[each.recipe]


def _define(module: Module, recipe: Recipe) -> str:
    (terms, results), inputs = recipe, recipe.inputs
    arrays = [f"%a{index}" for index in range(inputs + len(results))]
    f = Function(module, ", ".join(["i64 %rows, i64 %columns", *(f"ptr {a}" for a in arrays)]))
    pointers = [f.word(f.offset(array, data_offset()), 0, "ptr") for array in arrays]
    width = module.target.vector_bytes // max(4, *(term.dtype.itemsize for term in terms))
    blank = Vectors(f, _INDEX, width, [""])
    lanes = blank.like([constant_vector("i64", range(width)).partition("> ")[2]])

    def one_vector(row: Operand, index: Operand) -> None:
        column = f.integer("mul", index, width)
        left = access.splat(f, _INDEX, width, f.integer("sub", "%columns", column))
        in_use = lanes < blank.like([left])
        mask = f"{in_use.type} {in_use.names[0]}"

        def address(pointer: str, dtype: DType, by_row: bool, by_column: bool) -> str:
            before = f.integer("mul", row, "%columns") if by_column else row
            start = f.offset(pointer, before if by_row else 0, dtype.itemsize)
            return f.offset(start, column if by_column else 0, dtype.itemsize)

        values: list[Vectors] = []
        for place, (op, dtype, detail) in enumerate(terms):
            if op == "literal":
                values.append(blank.constant(np.frombuffer(detail, dtype)[0], dtype))
            elif op == "input":
                held, at = access.in_memory(dtype), address(pointers[place], dtype, *detail)
                name = (
                    access.read_masked(f, held, width, at, mask)
                    if detail[1]
                    else access.read(f, held, width, width, at, 0)
                )
                values.append(cast(blank.like([name], held), dtype))
            else:
                args = [values[each] for each in detail]
                values.append(cast(args[0], dtype) if op == "cast" else OPERATIONS[op](*args))
        for pointer, place in zip(pointers[inputs:], results):
            result = cast(values[place], access.in_memory(terms[place].dtype))
            at = address(pointer, result.dtype, True, True)
            access.write_masked(f, result.dtype, width, at, mask, result.names[0])

    vectors = f.integer("udiv", f.integer("add", "%columns", width - 1), width)
    f.repeat("%rows", lambda row: f.repeat(vectors, lambda index: one_vector(row, index)))
    f.effect("ret void")
    return module.define(f)
