"""Python's operators, attributes and built-in functions, on the plugin's values."""

import contextlib
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence

from typednn.core import dims
from typednn.core.partial_shapes import Mistake, Unsure, locate, product, same_shape
from typednn.mypy_plugin import rules
from typednn.mypy_plugin.rules import contraction, elementwise, indexing, shapes
from typednn.mypy_plugin.values import (
    ANYTHING,
    INTEGER,
    NUMBER,
    Array,
    Class,
    Rule,
    Run,
    Value,
    from_size,
    is_closed,
    is_integer,
    is_number,
    note_tested,
)

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def apply_numpy(
    name: str, rule: Callable[..., Value], args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    """Run one of `rules`, and name the operation and its operands in a mistake."""
    if any(map(_holds_more_than_numbers, [*args, *kwargs.values()])):
        return ANYTHING
    try:
        return apply(rule, args, kwargs)
    except Unsure:
        # With an operand of unknown type, such as a data frame, even the result's type is unknown.
        is_plain = all(
            isinstance(arg, Array | slice | tuple | str) or is_number(arg) for arg in args
        )
        return Array() if is_plain and any(isinstance(arg, Array) for arg in args) else ANYTHING
    except Mistake as why:
        operands = args[0] if args and is_closed(args[0]) else args
        shown = [dims.show(arg.shape) for arg in operands if isinstance(arg, Array)]
        is_infix = len(shown) == 2 and not name.isidentifier()
        what = (
            f" {name} ".join(shown) if is_infix else f"{name} of {' and '.join(shown) or 'a list'}"
        )
        raise Mistake(f"{what}: {why}") from None


def _holds_more_than_numbers(dtype: Value) -> bool:
    """An element of an array of objects or of records can have a shape of its own."""
    if isinstance(dtype, Class):
        return dtype.info.name in ("object", "object_")
    if isinstance(dtype, list):
        return any(isinstance(item, tuple) and isinstance(item and item[0], str) for item in dtype)
    return dtype in ("O", "object")


def apply(rule: Callable[..., Value], args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    try:
        bound = inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        raise Unsure from None
    is_misplaced = any(isinstance(value, Run) for value in bound.arguments.values())
    if is_misplaced or "**" in kwargs:
        raise Unsure
    return rule(*args, **kwargs)


def binary(symbol: str, left: Value, right: Value) -> Value:
    if isinstance(left, Array) or isinstance(right, Array):
        rule = contraction.matmul if symbol == "@" else elementwise.elementwise
        return apply_numpy(symbol, rule, [left, right], {})
    if isinstance(left, tuple) and symbol == "+":
        return left + (right if isinstance(right, tuple) else (Run(),))
    if not (is_number(left) and is_number(right)):
        return ANYTHING
    if symbol not in _ARITHMETIC or not (is_integer(left) and is_integer(right)):
        return NUMBER
    is_known = type(left) is type(right) is int and (symbol, right) != ("//", 0)
    return _ARITHMETIC[symbol](left, right) if is_known else INTEGER


def in_place(symbol: str, left: Value, right: Value) -> Value:
    """`left += right`, where an array cannot grow."""
    result = binary(symbol, left, right)
    # What has no axes may be a NumPy scalar, which is replaced.
    if not isinstance(left, Array) or all(map(dims.is_run, left.shape)) or symbol == "@":
        return result
    if isinstance(result, Array) and isinstance(right, Array):
        try:
            same_shape(result.shape, left.shape)
        except Mistake as why:
            raise Mistake(
                f"{dims.show(left.shape)} {symbol}= {dims.show(right.shape)} "
                f"would have shape {dims.show(result.shape)}: {why}"
            ) from None
    return left


def compare(symbol: str, left: Value, right: Value) -> Value:
    note_tested((left, right))
    if symbol in ("is", "is not") and left is right is None:
        return symbol == "is"
    if symbol not in _COMPARISONS:
        return NUMBER
    if isinstance(left, Array) or isinstance(right, Array):
        return binary(symbol, left, right)
    if _is_constant(left) and _is_constant(right) and type(left) is type(right):
        return _COMPARISONS[symbol](left, right)
    return NUMBER if is_number(left) and is_number(right) else ANYTHING


def _is_constant(value: Value) -> bool:
    return type(value) is int or (type(value) is tuple and all(type(item) is int for item in value))


def unary(symbol: str, operand: Value) -> Value:
    if symbol == "not":
        return not operand if isinstance(operand, bool) else NUMBER
    if symbol == "-" and type(operand) is int:
        return -operand
    if is_number(operand):
        return INTEGER if is_integer(operand) else NUMBER
    return operand if isinstance(operand, Array) else ANYTHING


def subscript(base: Value, index: Value) -> Value:
    if isinstance(base, Array):
        return apply_numpy("index", indexing.index_array, [base, index], {})
    return indexing.index_tuple(base, index) if isinstance(base, tuple) else ANYTHING


def array_attribute(array: Array, name: str) -> Value:
    match name:
        case "T":
            return shapes.transpose(array)
        case "mT":
            return apply_numpy(name, shapes.matrix_transpose, [array], {})
        case "real" | "imag":
            return array
        case "shape":
            return tuple(map(from_size, array.shape))
        case "size":
            return from_size(product(array.shape))
        case "ndim":
            return _length(array_attribute(array, "shape"))
    return (
        Rule(name, rules.METHODS[name], (array,), is_numpy=True)
        if name in rules.METHODS
        else ANYTHING
    )


def item_of(iterable: Value) -> Value:
    """What a loop over `iterable` gets."""
    if isinstance(iterable, Array) and iterable.shape:
        return indexing.index_array(iterable, INTEGER)
    return ANYTHING


def _length(value: Value) -> Value:
    if isinstance(value, Array):
        with contextlib.suppress(Unsure):
            return from_size(value.shape[locate(value.shape, 0)])
    elif is_closed(value):
        return len(value)
    elif isinstance(value, tuple):
        note_tested([item for item in value if isinstance(item, Run)])
    return INTEGER


def _attribute_function(name: str) -> Callable[[Value], Value]:
    return lambda a: array_attribute(a, name) if isinstance(a, Array) else ANYTHING


BY_FULL_NAME: dict[str, Callable[..., Value]] = {
    "numpy._core.fromnumeric.shape": _attribute_function("shape"),
    "numpy._core.fromnumeric.ndim": _attribute_function("ndim"),
    "builtins.len": _length,
    "builtins.abs": lambda value: unary("+", value),
    "builtins.float": lambda value: NUMBER,
    "builtins.int": lambda value: value if is_integer(value) else INTEGER,
}
