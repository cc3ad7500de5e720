"""Correct NumPy, as people write it. Any report here is a false one."""

import math

import numpy as np

from tests.mypy_plugin.cases.parts import flatten, softmax
from typednn import Array, Bool, Float, Int


def dense(
    x: Float[Array, "n d"], w: Float[Array, "d k"], b: Float[Array, "k"]
) -> Float[Array, "n k"]:
    return x @ w + b


def dense_in_steps(
    x: Float[Array, "n d"], w: Float[Array, "d k"], b: Float[Array, "1 k"]
) -> Float[Array, "n k"]:
    y = x @ w + b
    return y


def dense_without_a_shape(x: Array, w: Float[Array, "d d"]) -> Array:
    return np.tanh(w @ w + 1)


def dense_gradients(
    x: Float[Array, "n d"], w: Float[Array, "d k"], g: Float[Array, "n k"]
) -> tuple[Float[Array, "n d"], Float[Array, "d k"], Float[Array, "1 k"]]:
    return g @ w.T, x.T @ g, g.sum(axis=0, keepdims=True)


def log_softmax(x: Float[Array, "*batch c"]) -> Float[Array, "*batch c"]:
    shifted = x - np.max(x, -1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1))[..., None]


def layer_norm(
    x: Float[Array, "*batch d"], gain: Float[Array, "d"], bias: Float[Array, "d"]
) -> Float[Array, "*batch d"]:
    mean, variance = x.mean(-1, keepdims=True), x.var(-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * gain + bias


def cross_entropy(logits: Float[Array, "n c"], labels: Int[Array, "n"]) -> Float[Array, ""]:
    return -np.log(softmax(logits)[np.arange(len(labels)), labels]).mean()


def one_hot(labels: Int[Array, "n"], logits: Float[Array, "n c"]) -> Float[Array, "n c"]:
    out = np.zeros(logits.shape)
    out[np.arange(labels.size), labels] = 1
    return out + np.eye(logits.shape[1])[labels]


def attention(
    q: Float[Array, "b t d"],
    k: Float[Array, "b s d"],
    v: Float[Array, "b s e"],
    mask: Bool[Array, "b s"],
) -> Float[Array, "b t e"]:
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    return softmax(np.where(mask[:, None, :], scores, -1e9)) @ v


def causal_mask(x: Float[Array, "b t d"]) -> Float[Array, "b t t"]:
    t = x.shape[1]
    return np.where(np.tril(np.ones((t, t), bool)), x @ x.mT, -np.inf)


def heads_and_back(x: Float[Array, "b t 8"]) -> Float[Array, "b t 8"]:
    b, t, d = x.shape
    heads = x.reshape(b, t, 2, d // 2).transpose(0, 2, 1, 3)
    mixed = softmax(heads @ heads.transpose(0, 1, 3, 2)) @ heads
    return mixed.transpose(0, 2, 1, 3).reshape(b, t, -1)


def einsum_attention(
    q: Float[Array, "b h t d"], k: Float[Array, "b h s d"]
) -> Float[Array, "b h t s"]:
    return np.einsum("bhtd, bhsd -> bhts", q, k, optimize=True)


def einsum_implicit(a: Float[Array, "i j"], b: Float[Array, "j k"]) -> Float[Array, "k i"]:
    return np.einsum("zj,ja", a, b)


def einsum_broadcasts(
    x: Float[Array, "*batch d"], w: Float[Array, "1 k"]
) -> Float[Array, "*batch k"]:
    return np.einsum("...d,dk->...k", x, w)


def einsum_trace(a: Float[Array, "n n"]) -> Float[Array, ""]:
    return np.einsum("ii", a)


def distances(a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
    return np.sqrt(np.abs((a**2).sum(1)[:, None] - 2 * a @ b.T + (b**2).sum(1)))


def k_means(x: Float[Array, "n d"], centres: Float[Array, "k d"]) -> Float[Array, "k d"]:
    for _ in range(3):
        nearest = np.linalg.norm(x[:, None] - centres[None], axis=2).argmin(axis=1)
        members = nearest[:, None] == np.arange(len(centres))
        centres = members.T @ x / np.maximum(members.sum(0), 1)[:, np.newaxis]
    return centres


def ridge(x: Float[Array, "n d"], y: Float[Array, "n"]) -> Float[Array, "d"]:
    return np.linalg.solve(x.T @ x + 0.1 * np.eye(x.shape[1]), x.T @ y)


def with_an_intercept(x: Float[Array, "n d"]) -> Float[Array, "n d+1"]:
    return np.hstack([x, np.ones((len(x), 1))])


def principal_components(x: Float[Array, "n d"]) -> Float[Array, "n 2"]:
    _, _, vt = np.linalg.svd(x - x.mean(0))
    return x @ vt[:2].T


def recurrence(
    xs: Float[Array, "b t d"], w: Float[Array, "d h"], u: Float[Array, "h h"]
) -> Float[Array, "b t h"]:
    h = np.zeros((xs.shape[0], u.shape[0]))
    states = []
    for t in range(xs.shape[1]):
        h = np.tanh(xs[:, t] @ w + h @ u)
        states.append(h)
    return np.stack(states, axis=1)


def gates(x: Float[Array, "b d"], w: Float[Array, "d 8"]) -> Float[Array, "b 2"]:
    i, f, g, o = np.split(x @ w, 4, axis=-1)
    return i * f + g * o + (x @ w)[:, 2:4]


def one_of_two_shapes(x: Float[Array, "n d"] | Float[Array, "d"], w: Float[Array, "d"]) -> Array:
    return np.atleast_2d(x) * w


def a_broadcasting_argument(
    x: Float[Array, "n d"], scale: Float[Array, "#n #d"]
) -> Float[Array, "n d"]:
    return x * scale


def a_name_that_is_three(image: Float[Array, "h w three"]) -> Float[Array, "h w"]:
    return image @ np.array([0.299, 0.587, 0.114])


def a_result_of_its_own_size(x: Float[Array, "n d"]) -> Float[Array, "kept d"]:
    return x[x[:, 0] > 0]


def result_names_are_free(x: Float[Array, "n d"]) -> Float[Array, "rows columns"]:
    return x.T


def slices(x: Float[Array, "n d"]) -> Float[Array, "n-1 d"]:
    return x[1:] - x[:-1] + x[::-1][:1]


def a_masked_mean(x: Float[Array, "b t d"], mask: Bool[Array, "b t"]) -> Float[Array, "b d"]:
    return (x * mask[..., None]).sum(1) / np.maximum(mask.sum(1, keepdims=True), 1)


def a_mask_as_an_index(
    x: Float[Array, "b t d"], mask: Bool[Array, "b t"]
) -> Float[Array, "real d"]:
    return x[mask]


def an_embedding(table: Float[Array, "v d"], ids: Int[Array, "*batch"]) -> Float[Array, "*batch d"]:
    return table[ids]


def through_rows(x: Float[Array, "*batch d"], w: Float[Array, "d k"]) -> Float[Array, "*batch k"]:
    return (x.reshape(-1, x.shape[-1]) @ w).reshape(*x.shape[:-1], -1)


def adding_to_a_shape(x: Float[Array, "*batch d"]) -> Float[Array, "*batch 1 d"]:
    return x.reshape(x.shape[:-1] + (1, x.shape[-1]))


def pooling(x: Float[Array, "n 4 6 c"]) -> Float[Array, "n 2 3 c"]:
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c).max(axis=(2, 4))


def flattened_by_a_call(
    x: Float[Array, "n 2 three"], w: Float[Array, "six k"]
) -> Float[Array, "n k"]:
    return flatten(x) @ w + x.reshape(len(x), -1) @ w


def convolution(
    x: Float[Array, "n h w c"], kernel: Float[Array, "2 2 c k"]
) -> Float[Array, "n h-1 w-1 k"]:
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 2), axis=(1, 2))
    return np.einsum("nhwcij,ijck->nhwk", windows, kernel)


def positions(x: Float[Array, "t 8"]) -> Float[Array, "t 8"]:
    angles = np.arange(len(x))[:, None] / 100 ** (np.arange(0, 8, 2) / 8)
    return x + np.concatenate([np.sin(angles), np.cos(angles)], -1)


def adam(
    p: Float[Array, "*shape"], g: Float[Array, "*shape"], m: Float[Array, "*shape"]
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    m *= 0.9
    m += 0.1 * g
    return p - 1e-3 * m / (np.sqrt(g * g) + 1e-8), m


def a_scalar_grows(x: Float[Array, "n d"]) -> Float[Array, "d"]:
    total = x.sum()
    total += x[0]
    return total


def into_a_buffer(x: Float[Array, "n 1"], y: Float[Array, "d"]) -> Float[Array, "n d"]:
    out = np.empty((len(x), len(y)))
    return np.exp(x, out=out)


def like_but_another_shape(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    return np.zeros_like(x, shape=x.shape[::-1])


def flat_by_default(x: Float[Array, "n d"]) -> Float[Array, "n*d"]:
    return np.cumsum(x) + np.sort(x, axis=None) + x.ravel()


def a_triangle_of_a_vector(v: Float[Array, "n"]) -> Float[Array, "n n"]:
    return np.triu(v) + np.diag(v) + np.outer(v, v)


def the_places_that_hold(x: Float[Array, "n d"]) -> Int[Array, "found"]:
    return np.where(x > 0)[0]


def dot_is_not_matmul(
    a: Float[Array, "p q r"], b: Float[Array, "s r t"]
) -> Float[Array, "p q s t"]:
    return np.dot(a, b)


def a_ragged_array() -> Array:
    rows = np.array([[1, 2], [3]], dtype=object)
    points = np.array([(1, 2), (3, 4), (5, 6)], dtype="i4,i4")
    return np.asarray(rows[0][0] + points["f0"] + np.ones(len(points)))


def a_name_for_another_arguments_number(
    x: Float[Array, "n three"], w: Float[Array, "3 10"]
) -> Float[Array, "n 10"]:
    return x @ w


def overlaps(a: Float[Array, "n 4"], b: Float[Array, "m 4"]) -> Float[Array, "n m"]:
    low = np.maximum(a[:, None, :2], b[None, :, :2])
    sides = np.clip(np.minimum(a[:, None, 2:], b[:, 2:]) - low, 0, None)
    return sides[..., 0] * sides[..., 1]


def a_kalman_update(
    x: Float[Array, "s"], p: Float[Array, "s s"], h: Float[Array, "o s"], z: Float[Array, "o"]
) -> tuple[Float[Array, "s"], Float[Array, "s s"]]:
    gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + np.eye(len(z)))
    return x + gain @ (z - h @ x), (np.eye(len(x)) - gain @ h) @ p


def orthogonalised(g: Float[Array, "r c"]) -> Float[Array, "r c"]:
    is_tall = g.shape[0] > g.shape[1]
    x = (g.T if is_tall else g) / np.linalg.norm(g)
    for _ in range(5):
        x = 1.5 * x - 0.5 * x @ x.T @ x
    return x.T if is_tall else x
