"""NumPy's functions on shapes. Each rule has the signature of the function that it stands for.

A call that does not fit the rule's signature, such as one with `out=`, has an unknown result.
"""

from collections.abc import Callable

from typednn.mypy_plugin.rules import contraction, creation, elementwise, reductions, shapes
from typednn.mypy_plugin.values import Value

FUNCTIONS: dict[str, Callable[..., Value]] = (
    contraction.FUNCTIONS
    | creation.FUNCTIONS
    | elementwise.FUNCTIONS
    | reductions.FUNCTIONS
    | shapes.FUNCTIONS
)

# `x.sum(0)` is `np.sum(x, 0)`, and so on.
_LIKE_FUNCTIONS = """
    all any argmax argmin argsort astype clip conj copy cumprod cumsum dot max mean min prod ravel
    round squeeze std sum swapaxes var
"""
METHODS: dict[str, Callable[..., Value]] = {
    name: FUNCTIONS[name] for name in _LIKE_FUNCTIONS.split()
} | shapes.METHODS
