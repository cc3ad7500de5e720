"""Checking a backward pass against finite differences."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from typednn.core.annotations import Array
from typednn.core.settings import require_count
from typednn.core.tree import leaves, map_leaves, with_leaves
from typednn.layers.context import Context
from typednn.layers.protocol import Layer
from typednn.losses.protocol import Loss
from typednn.ops.random import Seed
from typednn.training.state import trainable

# The larger step has less rounding error; the smaller is less likely to straddle a kink.
_STEPS = (1e-5, 1e-7)


def check_gradients(
    layer: Layer | Loss,
    x: object,
    *,
    targets: object = None,
    mask: Array | None = None,
    training: bool = True,
    tolerance: float = 1e-5,
    samples: int = 24,
    rng: Seed = 0,
) -> None:
    """Raise an `AssertionError` that names each input and parameter whose gradient is wrong.

    Works in float64, at a random point near the given one: there, no ReLU sits on its kink and no
    weight of 1 or bias of 0 hides a mistake. Each array is tested in up to `samples` elements, and
    in one direction that involves them all. With `targets`, `layer` is a loss.
    """
    require_count("samples", samples)
    generator = np.random.default_rng(rng)
    subject: Any = map_leaves(_widened, layer)
    parameters = trainable(subject) if targets is None else {}
    subject = with_leaves(subject, {path: _nudged(p, generator) for path, p in parameters.items()})
    x = map_leaves(lambda array: _nudged(_widened(array), generator), x)
    ctx = Context(training, generator, mask)

    def forward(subject: Any, x: object) -> tuple[Any, Any]:
        if targets is None:
            return subject.forward(x, ctx)  # type: ignore[no-any-return]
        return subject.forward(x, targets, **{} if mask is None else {"weight": mask})  # type: ignore[no-any-return]

    y, cache = forward(subject, x)
    if targets is None:
        upstream = map_leaves(lambda array: generator.standard_normal(array.shape), y)
        grad_x, grads = subject.backward(cache, upstream)
    else:
        upstream, grad_x, grads = np.ones(()), subject.backward(cache), None

    def terms(subject: Any, x: object) -> Array:
        """Their sum is the number whose gradient `backward` was asked for."""
        products = map_leaves(np.multiply, forward(subject, x)[0], upstream)
        return np.concatenate([np.ravel(product) for product in leaves(products).values()])

    inputs = {path: array for path, array in leaves(x).items() if array.dtype.kind == "f"}
    checks: list[tuple[str, Array, Array | None, Callable[[Array], Array]]] = [
        (
            f"the input {path}".strip(),
            array,
            leaves(grad_x).get(path),
            _varying(x, path, lambda x: terms(subject, x)),
        )
        for path, array in inputs.items()
    ]
    checks += [
        (
            path,
            leaves(subject)[path],
            leaves(grads).get(path),
            _varying(subject, path, lambda s: terms(s, x)),
        )
        for path in parameters
    ]
    problems = [
        f"the gradient of {name} {problem}"
        for name, point, grad, function in checks
        if (problem := _problem(function, point, grad, tolerance, samples, generator))
    ]
    if problems:
        raise AssertionError(f"{type(layer).__name__}: " + "\n".join(problems))


def _widened(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _nudged(array: Array, generator: np.random.Generator) -> Array:
    """Up to 2% nearer to zero, or just above zero itself: positive numbers stay positive."""
    if array.dtype.kind != "f":
        return array
    nudge = generator.uniform(0.005, 0.02, array.shape)
    return np.where(array == 0, nudge, array * (1 - nudge))


def _varying(tree: Any, path: str, function: Callable[[Any], Array]) -> Callable[[Array], Array]:
    return lambda array: function(with_leaves(tree, {path: array}))


def _problem(
    terms: Callable[[Array], Array],
    point: Array,
    grad: Array | None,
    tolerance: float,
    samples: int,
    generator: np.random.Generator,
) -> str | None:
    if grad is None:
        return "is missing"
    if grad.shape != point.shape:
        return f"has shape {grad.shape}, but must have {point.shape}"
    if not np.isfinite(grad).all():
        return "is not finite"
    typical = float(np.abs(grad).mean()) if grad.size else 0.0
    for place, direction in _directions(point, samples, generator):
        claimed = float((grad * direction).sum())
        for step in _STEPS:
            above, below = terms(point + step * direction), terms(point - step * direction)
            found = float((above - below).sum()) / (2 * step)
            rounding = 8 * np.finfo(np.float64).eps * np.abs(above[above != below]).sum() / step
            if abs(claimed - found) <= tolerance * max(abs(found), typical) + rounding:
                break
        else:
            return f"is {claimed:.6g} {place}, but finite differences give {found:.6g}"
    return None


def _directions(
    point: Array, samples: int, generator: np.random.Generator
) -> Iterator[tuple[str, Array]]:
    for flat in np.sort(generator.choice(point.size, min(samples, point.size), replace=False)):
        direction = np.zeros(point.shape)
        direction.flat[flat] = 1
        yield f"at {list(map(int, np.unravel_index(flat, point.shape)))}", direction
    if point.size > samples:
        direction = generator.standard_normal(point.shape)
        yield "in a random direction", direction / np.linalg.norm(direction)
