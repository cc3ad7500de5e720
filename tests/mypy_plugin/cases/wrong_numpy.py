"""Mistakes in NumPy code. Each is on the line whose comment has part of the message."""

import numpy as np

from typednn import Array, Bool, Float, Int


def returned_as_it_came(x: Float[Array, "a b"]) -> Float[Array, "b a"]:
    return x  # E: result has shape (a, b), but is declared "b a": "a" is not "b"


def one_of_two_results(x: Float[Array, "a b"]) -> tuple[Float[Array, "a b"], Float[Array, "a"]]:
    return x, x.sum(0)  # E: result[1] has shape (b,)


def a_declared_variable(x: Float[Array, "a b"]) -> Float[Array, "b a"]:
    y: Float[Array, "b a"] = 2 * x  # E: y has shape (a, b)
    return y


def product_the_wrong_way_round(
    x: Float[Array, "n d"], w: Float[Array, "d k"]
) -> Float[Array, "n k"]:
    return w @ x  # E: (d, k) @ (n, d): "k" is not "n"


def a_missing_transpose(x: Float[Array, "n d"], g: Float[Array, "n k"]) -> Float[Array, "d k"]:
    return x @ g  # E: "d" is not "n"


def a_spare_transpose(x: Float[Array, "n d"], w: Float[Array, "d k"]) -> Float[Array, "n k"]:
    return np.matmul(x, w.T)  # E: "d" is not "k"


def literal_product(x: Float[Array, "32 2"], w: Float[Array, "3 64"]) -> Float[Array, "32 64"]:
    return x.dot(w)  # E: 2 is not 3


def name_against_a_literal(x: Float[Array, "n 3"], w: Float[Array, "3 4"]) -> Array:
    return x.T @ w  # E: "n" is not 3


def the_other_gram_matrix(x: Float[Array, "n d"]) -> Float[Array, "n n"]:
    return x.T @ x  # E: (d, d)


def matrix_times_vector(a: Float[Array, "m n"], v: Float[Array, "m"]) -> Float[Array, "m"]:
    return np.dot(a, v)  # E: "n" is not "m"


def attention_without_a_swap(
    q: Float[Array, "b t d"], k: Float[Array, "b s d"]
) -> Float[Array, "b t s"]:
    return q @ k  # E: "d" is not "s"


def reversing_all_axes(q: Float[Array, "b t d"], k: Float[Array, "b s d"]) -> Float[Array, "b t s"]:
    return q @ k.T  # E: "d" is not "s"


def leading_axes(
    x: Float[Array, "*batch in"], w: Float[Array, "in out"]
) -> Float[Array, "*batch out"]:
    return x @ w.T  # E: "in" is not "out"


def the_wrong_order(x: Float[Array, "n h w c"]) -> Float[Array, "n c h w"]:
    return x.transpose(0, 2, 3, 1)  # E: (n, w, c, h)


def too_short_an_order(x: Float[Array, "a b c"]) -> Array:
    return np.transpose(x, (1, 0))  # E: 2 axes, not 3


def the_wrong_swap(x: Float[Array, "a b c"]) -> Float[Array, "a c b"]:
    return np.swapaxes(x, 0, 1)  # E: (b, a, c)


def the_wrong_move(x: Float[Array, "n c h w"]) -> Float[Array, "n h w c"]:
    return np.moveaxis(x, -1, 1)  # E: (n, w, c, h)


def a_column_less_a_row(p: Float[Array, "n 1"], y: Float[Array, "n"]) -> Float[Array, "n 1"]:
    return p - y  # E: result has shape (n, n), but is declared "n 1": "n" is not 1


def a_bias_of_the_wrong_width(
    x: Float[Array, "n d"], w: Float[Array, "d k"], b: Float[Array, "d"]
) -> Float[Array, "n k"]:
    return x @ w + b  # E: (n, k) + (d,)


def literal_broadcast() -> Array:
    return np.ones((4, 3)) * np.ones(4)  # E: 3 is not 4


def a_list_of_the_wrong_length(image: Float[Array, "h w 3"]) -> Float[Array, "h w 3"]:
    return image - np.array([0.5, 0.5])  # E: 3 is not 2


def growing_in_place(b: Float[Array, "1 d"], g: Float[Array, "n d"]) -> None:
    b -= 0.1 * g  # E: would have shape (n, d)


def a_comparison(x: Float[Array, "n d"], y: Float[Array, "n"]) -> Bool[Array, "n d"]:
    return x > y  # E: "d" is not "n"


def through_functions(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    return np.tanh(np.exp(-np.abs(x)) ** 2).astype(np.float32)  # E: (n, d)


def a_binary_function(x: Float[Array, "n d"], floor: Float[Array, "n"]) -> Float[Array, "n d"]:
    return np.maximum(x, floor)  # E: maximum of (n, d) and (n,)


def clipped(x: Float[Array, "n d"], high: Float[Array, "n"]) -> Float[Array, "n d"]:
    return np.clip(x, 0, high)  # E: "d" is not "n"


def a_mask_without_its_axis(
    x: Float[Array, "b t d"], mask: Bool[Array, "b t"]
) -> Float[Array, "b t d"]:
    return np.where(mask, x, 0)  # E: where of (b, t) and (b, t, d)


def where_grows(x: Float[Array, "n 1"], keep: Bool[Array, "n"]) -> Float[Array, "n 1"]:
    return np.where(keep, x, 0.0)  # E: (n, n)


def the_wrong_axis(x: Float[Array, "n d"]) -> Float[Array, "d"]:
    return x.mean(axis=1)  # E: "n" is not "d"


def no_keepdims(x: Float[Array, "n c"]) -> Float[Array, "n c"]:
    e = np.exp(x)
    return e / e.sum(axis=1)  # E: (n, c) / (n,)


def no_keepdims_under_leading_axes(x: Float[Array, "*batch c"]) -> Float[Array, "*batch c"]:
    return x - x.max(axis=-1)  # E: leading axes do not line up


def spare_keepdims(x: Float[Array, "n d"]) -> Float[Array, "n"]:
    return np.sum(x, axis=-1, keepdims=True)  # E: (n, 1)


def keepdims_on_the_wrong_axis(g: Float[Array, "n k"]) -> Float[Array, "1 k"]:
    return g.sum(axis=1, keepdims=True)  # E: "n" is not 1


def no_axis(x: Float[Array, "n d"]) -> Float[Array, "d"]:
    return x.std()  # E: result has shape ()


def no_mean(p: Float[Array, "n"], y: Float[Array, "n"]) -> Float[Array, ""]:
    return (p - y) ** 2  # E: result has shape (n,)


def a_lost_last_axis(x: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    return x.sum(axis=-1)  # E: (*batch,)


def an_axis_out_of_range(x: Float[Array, "n d"]) -> Array:
    return x.max(axis=2)  # E: axis 2 is out of range for 2 axes


def two_wrong_axes(x: Float[Array, "n h w c"]) -> Float[Array, "n c"]:
    return x.mean(axis=(2, 3))  # E: "h" is not "c"


def the_wrong_argmax(logits: Float[Array, "n c"]) -> Int[Array, "n"]:
    return logits.argmax(0)  # E: "c" is not "n"


def a_norm_without_keepdims(x: Float[Array, "n d"]) -> Float[Array, "n d"]:
    return x / np.linalg.norm(x, axis=1)  # E: "d" is not "n"


def none_on_the_wrong_side(x: Float[Array, "n d"], w: Float[Array, "n"]) -> Float[Array, "n d"]:
    return x * w[None, :]  # E: (n, d) * (1, n)


def newaxis_in_the_wrong_place(x: Float[Array, "b t"]) -> Float[Array, "b t 1"]:
    return x[:, np.newaxis]  # E: (b, 1, t)


def pairs_the_wrong_way_round(
    a: Float[Array, "n d"], b: Float[Array, "m d"]
) -> Float[Array, "n m"]:
    return ((a[None] - b[:, None]) ** 2).sum(-1)  # E: (m, n)


def expanded_in_the_wrong_place(x: Float[Array, "n"]) -> Float[Array, "n 1"]:
    return np.expand_dims(x, 0)  # E: (1, n)


def the_wrong_step(h: Float[Array, "b t d"]) -> Float[Array, "b d"]:
    return h[-1]  # E: "t" is not "b"


def too_many_indices(x: Float[Array, "n d"]) -> Array:
    return x[:, :, 0]  # E: 3 indices are too many for 2 axes


def a_lookup(table: Float[Array, "v d"], ids: Int[Array, "b t"]) -> Float[Array, "b d"]:
    return table[ids]  # E: (b, t, d)


def a_reshape_that_loses_elements(x: Float[Array, "4 6"]) -> Array:
    return x.reshape(5, 5)  # E: 24 against 25


def a_reshape_that_does_not_divide(x: Float[Array, "n 10"]) -> Array:
    return x.reshape(len(x), 4, -1)  # E: 10 against 4


def flattened_to_another_width(x: Float[Array, "n 28 28"]) -> Float[Array, "n 768"]:
    return x.reshape(x.shape[0], -1)  # E: 784 is not 768


def a_row_for_a_column(x: Float[Array, "n"]) -> Float[Array, "n 1"]:
    return np.reshape(x, (1, -1))  # E: (1, n)


def zeros_the_wrong_way_round(x: Float[Array, "n d"]) -> Float[Array, "n d"]:
    n, d = x.shape
    return np.zeros((d, n))  # E: (d, n)


def einsum_operands_disagree(x: Float[Array, "n d"], w: Float[Array, "k d"]) -> Array:
    return np.einsum("nd,dk->nk", x, w)  # E: for "d", "d" is not "k"


def einsum_output_is_swapped(
    q: Float[Array, "b t d"], k: Float[Array, "b s d"]
) -> Float[Array, "b t s"]:
    return np.einsum("btd,bsd->bst", q, k)  # E: (b, s, t)


def einsum_of_the_wrong_rank(x: Float[Array, "b t d"]) -> Array:
    return np.einsum("ij->ji", x)  # E: "ij" does not fit 3 axes


def einsum_with_dots(x: Float[Array, "*batch d"], w: Float[Array, "k d"]) -> Array:
    return np.einsum("...i,ij->...j", x, w)  # E: "d" is not "k"


def joined_along_the_wrong_axis(a: Float[Array, "n p"], b: Float[Array, "n q"]) -> Array:
    return np.concatenate([a, b])  # E: concatenate of (n, p) and (n, q): "p" is not "q"


def joined_to_another_width(a: Float[Array, "n 3"], b: Float[Array, "n 4"]) -> Float[Array, "n 8"]:
    return np.concatenate((a, b), axis=-1)  # E: 7 is not 8


def joined_with_another_rank(x: Float[Array, "n d"], y: Float[Array, "n"]) -> Array:
    return np.concatenate([x, y], axis=0)  # E: 2 axes


def joined_and_grown(a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n d"]:
    return np.vstack([a, b])  # E: (n+m, d)


def stacked_unequal(a: Float[Array, "n"], b: Float[Array, "m"]) -> Array:
    return np.stack([a, b])  # E: "n" is not "m"


def after_rebinding(x: Float[Array, "n d"], w: Float[Array, "d k"]) -> Float[Array, "n k"]:
    x = x @ w
    return x @ w  # E: "k" is not "d"


def inside_a_loop(
    xs: Float[Array, "t n d"], w: Float[Array, "k d"], h: Float[Array, "n k"]
) -> Float[Array, "n k"]:
    for x in xs:
        h = np.tanh(h + x @ w)  # E: "d" is not "k"
    return h


def after_a_branch(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    y = x if x.sum() > 0 else -x
    return y  # E: (n, d)


def inside_a_branch(x: Float[Array, "n d"], w: Float[Array, "k d"]) -> Float[Array, "n k"]:
    if np.isfinite(x).all():
        return x @ w  # E: "d" is not "k"
    return np.zeros((len(x), len(w)))
