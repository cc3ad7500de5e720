import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax, nn

from benchmarks.cases import Case
from benchmarks.contestants import Problem


def _linear(x, weights):
    return x @ next(weights) + next(weights).reshape(-1)


def _norm(x, weights):
    centred = x - x.mean(-1, keepdims=True)
    normal = centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return normal * next(weights) + next(weights)


def _convolve(x, weight, stride=1):
    padding = [(len(weight) // 2,) * 2] * 2
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, weight, (stride, stride), padding, dimension_numbers=layout)


def _block(x, heads, weights):
    normal = _norm(x, weights)
    inward, outward, inward_bias, outward_bias = (next(weights) for _ in range(4))
    parts = (normal @ inward + inward_bias).reshape(*x.shape[:2], 3, heads, -1)
    queries, keys, values = parts.transpose(2, 0, 3, 1, 4)
    mixed = nn.softmax(queries @ keys.mT / keys.shape[-1] ** 0.5) @ values
    x = x + mixed.swapaxes(1, 2).reshape(x.shape) @ outward + outward_bias
    return x + _linear(nn.gelu(_linear(_norm(x, weights), weights), approximate=False), weights)


def _lstm(x, weights):
    inward, recurrent, bias, recurrent_bias = (next(weights) for _ in range(4))

    def step(state, projected):
        hidden, cell = state
        i, f, g, o = jnp.split(projected + hidden @ recurrent, 4, -1)
        cell = nn.sigmoid(f) * cell + nn.sigmoid(i) * jnp.tanh(g)
        return (nn.sigmoid(o) * jnp.tanh(cell), cell), None

    zeros = jnp.zeros((len(x), len(recurrent)))
    return lax.scan(step, (zeros, zeros), x.swapaxes(0, 1) @ inward + (bias + recurrent_bias))[0][0]


def _resnet(x, weights):
    def normed(x, stride):
        x = _convolve(x, next(weights), stride)
        gain, bias, mean, variance = (next(weights) for _ in range(4))
        return (x - mean) * (gain * lax.rsqrt(variance + 1e-5)) + bias

    padding = (0, 0), (1, 1), (1, 1), (0, 0)
    x = lax.reduce_window(
        nn.relu(normed(x, 2)), -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding
    )
    for stride in (1, 1, 2, 1, 2, 1, 2, 1):
        main = normed(nn.relu(normed(x, stride)), 1)
        x = nn.relu(main + (normed(x, stride) if stride > 1 else x))
    return x.mean((1, 2))


def outputs(case: Case, parameters, x):
    weights = iter(parameters)
    if case.kind == "mlp":
        for _ in case.sizes[2:]:
            x = nn.relu(_linear(x, weights))
    elif case.kind == "cnn":
        for _ in range(2):
            x = nn.relu(_convolve(x, next(weights)) + next(weights))
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = x.reshape(len(x), -1)
    elif case.kind == "transformer":
        x = next(weights)[x]
        for _ in range(2):
            x = _block(x, case.sizes[3], weights)
    else:
        x = (_lstm if case.kind == "lstm" else _resnet)(x, weights)
    return _linear(x, weights)


def _cross_entropy(case: Case, parameters, x, y):
    log_probs = nn.log_softmax(outputs(case, parameters, x))
    return -(log_probs * nn.one_hot(y, log_probs.shape[-1])).sum(-1).mean()


def _residual(case: Case, parameters, x, _):
    def total(h):
        weights = iter(parameters)
        for _ in case.sizes[2:]:
            h = jnp.tanh(_linear(h, weights))
        return _linear(h, weights).sum()

    return ((jax.grad(lambda x: jax.grad(total)(x).sum())(x) + jnp.sin(x)) ** 2).mean()


def _training(problem: Problem, loss_of=_cross_entropy):
    case = problem.case
    optimizer = optax.sgd(case.rate) if case.optimizer == "sgd" else optax.adam(case.rate)

    def step(state, batch):
        parameters, slots = state
        loss, grads = jax.value_and_grad(loss_of, 1)(case, parameters, *batch)
        updates, slots = optimizer.update(grads, slots)
        return (optax.apply_updates(parameters, updates), slots), loss

    parameters = list(map(jnp.asarray, problem.weights))
    return (
        step,
        (parameters, optimizer.init(parameters)),
        (jnp.asarray(problem.x), jnp.asarray(problem.y)),
    )


def scan(problem: Problem, loss_of=_cross_entropy):
    step, state, data = _training(problem, loss_of)
    epoch = jax.jit(functools.partial(lax.scan, step), donate_argnums=0)

    def run():
        nonlocal state
        state, losses = epoch(state, data)
        return np.asarray(losses).mean()

    return run


def jit_step(problem: Problem):
    step, state, data = _training(problem)
    step, batches = jax.jit(step, donate_argnums=0), list(zip(*data))

    def run():
        nonlocal state
        losses = []
        for batch in batches:
            state, loss = step(state, batch)
            losses.append(loss)
        loss.block_until_ready()
        return losses

    return run


def predict(problem: Problem):
    function = jax.jit(functools.partial(outputs, problem.case))
    parameters, x = list(map(jnp.asarray, problem.weights)), jnp.asarray(problem.x[0])
    return lambda: function(parameters, x).block_until_ready()


physics = functools.partial(scan, loss_of=_residual)


def per_sample(problem: Problem):
    def loss(parameters, x, y):
        return _cross_entropy(problem.case, parameters, x[None], y[None])

    gradients = jax.jit(jax.vmap(jax.grad(loss), (None, 0, 0)))
    arguments = jax.device_put((problem.weights, problem.x[0], problem.y[0]))
    return lambda: jax.block_until_ready(gradients(*arguments))[0]
