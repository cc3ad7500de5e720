"""The same models as modules in plain NumPy, and work that only derived gradients can do."""

import itertools

import numpy as np

import typednn as tn
from benchmarks.contestants import Problem, ours


def _linear(x, weights):
    return x @ next(weights) + next(weights)


def _norm(x, weights):
    centred = x - x.mean(-1, keepdims=True)
    normal = centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return normal * next(weights) + next(weights)


def _block(x, heads, weights):
    normal = _norm(x, weights)
    inward, outward, inward_bias, outward_bias = itertools.islice(weights, 4)
    parts = (normal @ inward + inward_bias).reshape(*x.shape[:2], 3, heads, -1)
    queries, keys, values = parts.transpose(2, 0, 3, 1, 4)
    mixed = tn.ops.softmax(queries @ keys.mT / keys.shape[-1] ** 0.5) @ values
    x = x + mixed.swapaxes(1, 2).reshape(x.shape) @ outward + outward_bias
    hidden = _linear(_norm(x, weights), weights)
    return x + _linear(hidden * (0.5 + 0.5 * tn.ops.erf(hidden / 2**0.5)), weights)


def _lstm(x, weights):
    inward, recurrent, bias, recurrent_bias = itertools.islice(weights, 4)

    def step(state, projected):
        hidden, cell = state
        i, f, g, o = np.split(projected + hidden @ recurrent, 4, -1)
        cell = tn.ops.sigmoid(f) * cell + tn.ops.sigmoid(i) * np.tanh(g)
        return (tn.ops.sigmoid(o) * np.tanh(cell), cell), None

    zeros = np.zeros((len(x), len(recurrent)), x.dtype)
    by_time = x.swapaxes(0, 1) @ inward + (bias + recurrent_bias)
    return tn.ops.scan(step, (zeros, zeros), by_time)[0][0]


@tn.record
class Network(tn.Module):
    weights: tuple[tn.Array, ...]
    kind: str
    sizes: tuple[int, ...]

    def __call__(self, x, ctx):
        weights = iter(self.weights)
        if self.kind == "mlp":
            for _ in self.sizes[2:]:
                x = np.maximum(_linear(x, weights), 0)
        elif self.kind == "cnn":
            for _ in range(2):
                x = np.maximum(tn.ops.conv2d(x, next(weights), padding=1) + next(weights), 0)
                x = tn.MaxPool2d(2)(x, ctx)
            x = x.reshape(len(x), -1)
        elif self.kind == "transformer":
            x = next(weights)[x]
            for _ in range(2):
                x = _block(x, self.sizes[3], weights)
        else:
            x = _lstm(x, weights)
        return _linear(x, weights)


def network(case, weights):
    return Network(tuple(weights), case.kind, case.sizes)


def train_epoch(problem: Problem):
    return ours.train_epoch(problem, model=network(problem.case, problem.weights))


def _residual(weights, x):
    """Of u'' = -sin(x), at each point."""

    def total(h):
        parts = iter(weights)
        for _ in weights[2::2]:
            h = np.tanh(_linear(h, parts))
        return _linear(h, parts).sum()

    return ((tn.grad(lambda x: tn.grad(total)(x).sum())(x) + np.sin(x)) ** 2).mean()


def physics(problem: Problem):
    def step(state, x, _):
        loss, grads = tn.value_and_grad(lambda model: _residual(model.weights, x))(state.model)
        return tn.apply_gradients(state, grads), loss

    return ours.train_epoch(problem, model=network(problem.case, problem.weights), step=step)


def per_sample(problem: Problem):
    def loss(model, x, y):
        return tn.CrossEntropy().forward(model(x[None], tn.Context()), y[None])[0]

    gradients = tn.jit(tn.vmap(tn.grad(loss), (None, 0, 0)))
    model, x, y = ours.build(problem.case), problem.x[0], problem.y[0]
    return lambda: next(iter(tn.leaves(gradients(model, x, y)).values()))
