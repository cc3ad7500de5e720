"""Correct loops, branches, closures and callbacks. Any report here is a false one."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, cast, overload

import numpy as np

from tests.mypy_plugin.cases.parts import Pair, Weights, affine, softmax
from typednn import Array, Float

Matrix: TypeAlias = Float[Array, "rows columns"]
Vector = Float[Array, "length"]


def rebinding(
    x: Float[Array, "n d"], w: Float[Array, "d h"], v: Float[Array, "h k"]
) -> Float[Array, "n k"]:
    x = np.maximum(x @ w, 0)
    x = x @ v
    x = softmax(x)
    return x


def widths_change_in_a_loop(x: Float[Array, "n d"], w: Float[Array, "d k"]) -> Float[Array, "n k"]:
    for weight in [w, w.T, w]:
        x = x @ weight
    return x


def ranks_change_in_a_loop(x: Float[Array, "a b c"]) -> Float[Array, "a"]:
    while x.ndim > 1:
        x = x.sum(axis=-1)
    return x


def growing_in_a_loop(row: Float[Array, "1 d"]) -> Float[Array, "n d"]:
    rows = row
    for _ in range(3):
        rows = np.concatenate([rows, row])
    return rows


def first_round_differs(
    x: Float[Array, "n d"], w: Float[Array, "d k"], u: Float[Array, "k k"]
) -> Float[Array, "n k"]:
    for i in range(3):
        if i == 0:
            x = x @ w
            continue
        x = x @ u
    return x


def leaving_a_loop_early(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    for i in range(3):
        if i == 1:
            x = x.T
            break
    return x


def a_total_that_starts_as_a_number(xs: Float[Array, "t n d"]) -> Float[Array, "n d"]:
    total: Array | float = 0.0
    for x in xs:
        total = total + x
    return np.asarray(total)


def the_builtin_sum(xs: Float[Array, "t n d"], w: Float[Array, "d k"]) -> Float[Array, "n k"]:
    return np.asarray(sum(x @ w for x in xs))


def branches_bind_different_sizes(
    x: Float[Array, "n d"], w: Float[Array, "d k"]
) -> Float[Array, "n"]:
    is_wide = bool(x.sum() > 0)
    y = x
    if is_wide:
        y = y @ w
    if is_wide:
        y = y @ w.T
    return y.sum(axis=1)


def a_guard(x: Float[Array, "n d"], w: Float[Array, "j k"]) -> Array:
    if x.shape[1] == w.shape[0]:
        return x @ w
    return x


def an_early_exit(a: Float[Array, "n d"], b: Float[Array, "m e"]) -> Array:
    if a.shape != b.shape:
        return a
    return a + b


def square_or_not(a: Float[Array, "m n"]) -> Float[Array, "n m"]:
    m, n = a.shape
    is_square = m == n
    return a if is_square else a.T


def a_branch_for_another_rank(x: Float[Array, "n d"]) -> Float[Array, "n d"]:
    if x.ndim == 3:
        x = x.sum(axis=2)
    return x


def code_after_the_only_live_branch(x: Float[Array, "n d"]) -> Float[Array, "n"]:
    if len(x.shape) == 2:
        return x.sum(axis=1)
    return x.sum(axis=(1, 2))


def any_rank(x: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    if x.ndim == 1:
        return x - x.mean(axis=-1)
    return x - x.mean(axis=-1)[..., None]


def a_single_row(x: Float[Array, "n d"]) -> Float[Array, "1 d"]:
    return x if len(x) == 1 else x.mean(0, keepdims=True)


def an_optional_argument(
    x: Float[Array, "n d"], y: Float[Array, "m d"] | None = None
) -> Float[Array, "n m"]:
    if y is None:
        return x @ x.T
    return x @ y.T


def a_shape_set_in_place(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    y = x.copy()
    y.resize(x.shape[::-1])
    return y


def a_list_that_grows(a: Float[Array, "n 2"]) -> Float[Array, "n 6"]:
    pieces = [a, a]
    pieces.append(a)
    return np.concatenate(pieces, axis=1)


def a_partial(
    x: Float[Array, "n d"], w: Float[Array, "d k"], b: Float[Array, "k"]
) -> Float[Array, "n k"]:
    return functools.partial(affine, b=b)(x, w)


def mapped(x: Float[Array, "n d"]) -> list[Array]:
    return list(map(softmax, [x, x.T, x[0]]))


def a_callback(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    def twice(
        f: Callable[[Float[Array, "a b"]], Float[Array, "a b"]], y: Float[Array, "p q"]
    ) -> Float[Array, "p q"]:
        return f(f(y))

    return twice(softmax, x.T)


def a_reduction_of_calls(x: Float[Array, "n d"], w: Float[Array, "d k"]) -> Float[Array, "n d"]:
    return functools.reduce(lambda h, weight: h @ weight, [w, w.T], x)


def a_closure_rebinds(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    def turn() -> None:
        nonlocal x
        x = x.T

    turn()
    return x


def an_inner_function_has_its_own_names(x: Float[Array, "n d"]) -> Float[Array, "d"]:
    def row_sums(y: Float[Array, "n d"]) -> Float[Array, "n"]:
        return y.sum(axis=1)

    return row_sums(x.T)


def aliases(a: Matrix, v: Vector) -> Matrix:
    return a + v.sum()


def a_walrus(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    if (x := x.T).sum() > 0:
        return x
    return -x


def a_failed_attempt(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    try:
        x = x.T
        np.linalg.cholesky(-x @ x.T)
        x = x.T
    except np.linalg.LinAlgError:
        return x
    return x.T


def a_swallowed_error(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    with contextlib.suppress(ZeroDivisionError):
        x = x.T
    return x


def a_match(x: Float[Array, "n d"]) -> Float[Array, "n"]:
    match x.shape:
        case (_, _, _):
            return x.sum(axis=(1, 2))
        case _:
            return x.sum(axis=1)


def a_generator(x: Float[Array, "n d"]) -> Iterator[Float[Array, "batch d"]]:
    for start in range(0, len(x), 2):
        yield x[start : start + 2]


def a_cast(x: Float[Array, "n three"], y: Float[Array, "also_three"]) -> Float[Array, "n three"]:
    return x * cast(Any, y)


def a_declared_variable(x: Float[Array, "n d"], w: Float[Array, "d k"]) -> Float[Array, "n k"]:
    h: Float[Array, "n hidden"] = x @ w
    h = h @ w.T
    return h @ w


def unpacked_arguments(
    x: Float[Array, "n d"], w: Float[Array, "d k"], b: Float[Array, "k"]
) -> Float[Array, "n k"]:
    rest = [w, b]
    return affine(x, *rest) + affine(*(x, w), **{"b": b})


def a_record_of_weights(weights: Weights, x: Float[Array, "n in"]) -> Float[Array, "n out"]:
    return np.tanh(x @ weights.first) @ weights.second


def a_subset_of_a_record(x: Float[Array, "n d"]) -> Float[Array, "1 d"]:
    def first(pair: Pair) -> Pair:
        return Pair(pair.x[0][None], pair.y[0][None])

    return first(Pair(x, x[:, 0])).x


def a_mutable_object(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    @dataclass
    class Box:
        held: Float[Array, "a b"]

        def turn(self) -> None:
            self.held = self.held.T

    box = Box(x)
    box.turn()
    return box.held


def a_record_that_reshapes(x: Float[Array, "n"]) -> Float[Array, "n 1"]:
    @dataclass(frozen=True)
    class Column:
        values: Float[Array, "n 1"]

        def __post_init__(self) -> None:
            object.__setattr__(self, "values", self.values.reshape(-1, 1))

    return Column(x).values


def an_axis_that_is_none(x: Float[Array, "n d"]) -> Float[Array, "n d"]:
    column = None
    if column is not None:
        return x[column]
    return x


def a_flag_that_needs_equal_sizes(
    x: Float[Array, "n three"], w: Float[Array, "three also_three"]
) -> Float[Array, "n also_three"]:
    y = x @ w
    if x.sum() > 0:
        y = y + x
    return y


def a_validator(a: Float[Array, "three also_three"]) -> Float[Array, "three also_three"]:
    np.testing.assert_equal(a.T.T, a)
    return a + a.T


def a_test_of_the_whole_shape(a: Float[Array, "three also_three"], b: Float[Array, "n d"]) -> Array:
    assert len(set(a.shape)) == 1
    return a + a.T + (b if np.shape(a) == np.shape(b) else 0)


def an_overloaded_function(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    @overload
    def turned(y: Float[Array, "a b"]) -> Float[Array, "b a"]: ...
    @overload
    def turned(y: None) -> None: ...
    def turned(y: Float[Array, "a b"] | None) -> Float[Array, "b a"] | None:
        return None if y is None else y.T

    return turned(x)
