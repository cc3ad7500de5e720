"""The gradients of functions of each element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from typednn.derive.reverse import Back, gradients_of
from typednn.graph.primitives import Elementwise
from typednn.graph.rules.ops import summed_to


def _if_larger(g: Any, a: Any, b: Any) -> Any:
    """A tie is shared."""
    return np.where(a < b, 0, g * np.where(a == b, g.dtype.type(0.5), 1))


def _by_base(g: Any, y: Any, a: Any, b: Any) -> Any:
    return g * b * a ** np.where((a == 0) & (b == 0), 1, b - 1)


def _by_exponent(g: Any, y: Any, a: Any, b: Any) -> Any:
    return g * y * np.log(np.where((a == 0) & (b >= 0), 1, a))


def _squared_radius(a: Any, b: Any) -> Any:
    return np.where((a == 0) & (b == 0), 1, a * a + b * b)


# For each argument, a function of the result's gradient, the result and the arguments.
RULES: dict[str, tuple[Callable[..., Any] | None, ...]] = {
    "cast": (lambda g, y, x: g,),
    "where": (
        None,
        lambda g, y, chosen, a, b: np.where(chosen, g, 0),
        lambda g, y, chosen, a, b: np.where(chosen, 0, g),
    ),
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "subtract": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    "remainder": (lambda g, y, a, b: g, lambda g, y, a, b: -g * (a // b)),
    "power": (_by_base, _by_exponent),
    "negative": (lambda g, y, x: -g,),
    "absolute": (lambda g, y, x: g * np.sign(x),),
    "maximum": (lambda g, y, a, b: _if_larger(g, a, b), lambda g, y, a, b: _if_larger(g, b, a)),
    "minimum": (lambda g, y, a, b: _if_larger(g, b, a), lambda g, y, a, b: _if_larger(g, a, b)),
    "copysign": (lambda g, y, a, b: g * np.sign(a) * np.sign(y), None),
    "floor_divide": (None, None),
    "floor": (None,),
    "ceil": (None,),
    "rint": (None,),
    "sqrt": (lambda g, y, x: 0.5 * g / y,),
    "exp": (lambda g, y, x: g * y,),
    "expm1": (lambda g, y, x: g * np.exp(x),),
    "log": (lambda g, y, x: g / x,),
    "log1p": (lambda g, y, x: g / (1 + x),),
    "tanh": (lambda g, y, x: g * (1 - y * y),),
    "erf": (lambda g, y, x: g * (np.exp(-x * x) * (2 / math.sqrt(math.pi))),),
    "sin": (lambda g, y, x: g * np.cos(x),),
    "cos": (lambda g, y, x: -g * np.sin(x),),
    "tan": (lambda g, y, x: g * (1 + y * y),),
    "arcsin": (lambda g, y, x: g / np.sqrt(1 - x * x),),
    "arccos": (lambda g, y, x: -g / np.sqrt(1 - x * x),),
    "arctan": (lambda g, y, x: g / (1 + x * x),),
    "arctan2": (
        lambda g, y, a, b: g * b / _squared_radius(a, b),
        lambda g, y, a, b: -g * a / _squared_radius(a, b),
    ),
    "sinh": (lambda g, y, x: g * np.cosh(x),),
    "cosh": (lambda g, y, x: g * np.sinh(x),),
    "arcsinh": (lambda g, y, x: g / np.hypot(x, 1),),
    "arccosh": (lambda g, y, x: g / np.sqrt(x * x - 1),),
    "arctanh": (lambda g, y, x: g / (1 - x * x),),
}
# These make no NaN of a zero gradient.
_TAME = {"cast", "where", "add", "subtract", "negative", "maximum", "minimum"}
# These often would, at an element that indexing or a product with zero has left out.
_SINGULAR = {"log", "sqrt", "power"}


def spared(grad: Any, found: Any) -> Any:
    """Zero where a zero gradient has met infinity or NaN. Elsewhere it stays differentiable."""
    return np.where((grad == 0) & (found != found), 0, found)


@gradients_of(Elementwise)
def _elementwise(back: Back[Elementwise]) -> list[Any]:
    name = back.node.op.name
    needs_care = name in _SINGULAR or (back.is_masked and name not in _TAME)

    def gradient(rule: Callable[..., Any], index: int) -> Any:
        found = rule(back.grad, back.result, *back.args)
        return summed_to(spared(back.grad, found) if needs_care else found, back.node.args[index])

    return [
        gradient(rule, index) if rule and back.wanted[index] else None
        for index, rule in enumerate(RULES[name])
    ]
