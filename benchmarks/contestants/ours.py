import functools
import itertools

import numpy as np

import typednn as tn
from benchmarks.cases import RESNET_WIDTHS, Case
from benchmarks.contestants import Problem


def build(case: Case):
    rng = np.random.default_rng(0)
    if case.kind == "mlp":
        return tn.mlp(case.sizes, rng=rng)
    if case.kind == "cnn":
        side, first, second, classes = case.sizes
        return tn.sequential(
            *(tn.Conv2d.init(1, first, 3, padding=1, rng=rng), tn.ReLU(), tn.MaxPool2d(2)),
            *(tn.Conv2d.init(first, second, 3, padding=1, rng=rng), tn.ReLU(), tn.MaxPool2d(2)),
            tn.Flatten(),
            tn.Linear.init((side // 4) ** 2 * second, classes, rng=rng),
        )
    if case.kind == "transformer":
        _, vocabulary, width, heads, hidden = case.sizes
        return tn.sequential(
            tn.Embedding.init(vocabulary, width, rng=rng),
            *(tn.transformer_block(width, heads, hidden, rng=rng) for _ in range(2)),
            tn.Linear.init(width, vocabulary, rng=rng),
        )
    if case.kind == "lstm":
        _, inputs, hidden, classes = case.sizes
        recurrent = tn.LSTM.init(inputs, hidden, rng=rng)
        return tn.sequential(recurrent, tn.LastStep(), tn.Linear.init(hidden, classes, rng=rng))
    return _resnet18(rng)


def _resnet18(rng):
    def normed(inputs, outputs, size, stride):
        options = {"stride": stride, "padding": size // 2, "bias": False, "rng": rng}
        return tn.Conv2d.init(inputs, outputs, size, **options), tn.BatchNorm.init(outputs)

    layers = [*normed(3, 64, 7, 2), tn.ReLU(), tn.MaxPool2d(3, stride=2, padding=1)]
    for inputs, outputs in itertools.pairwise(RESNET_WIDTHS):
        stride = outputs // inputs
        body = tn.sequential(
            *normed(inputs, outputs, 3, stride), tn.ReLU(), *normed(outputs, outputs, 3, 1)
        )
        shortcut = tn.sequential(*normed(inputs, outputs, 1, stride)) if stride > 1 else None
        layers += [tn.Residual(body, shortcut), tn.ReLU()]
    return tn.sequential(*layers, tn.GlobalAvgPool(), tn.Linear.init(512, 1000, rng=rng))


def first_state(case: Case, model=None):
    optimizer = tn.SGD(case.rate) if case.optimizer == "sgd" else tn.Adam(case.rate)
    return tn.TrainState.init(model or build(case), tn.CrossEntropy(), optimizer)


def train_epoch(problem: Problem, engine="native", model=None, **options):
    case, state = problem.case, first_state(problem.case, model)
    x, y = (array.reshape(-1, *array.shape[2:]) for array in (problem.x, problem.y))

    def run():
        nonlocal state
        state, loss = tn.train_epoch(
            state, x, y, batch_size=case.batch, shuffle=False, engine=engine, **options
        )
        return loss

    return run


def plain_step(problem: Problem, step=tn.train_step):
    state, batches = first_state(problem.case), list(zip(problem.x, problem.y))

    def run():
        nonlocal state
        losses = []
        for x, y in batches:
            state, loss = step(state, x, y)
            losses.append(loss)
        return losses

    return run


numpy_epoch = functools.partial(train_epoch, engine="numpy")
jax_epoch = functools.partial(train_epoch, engine="jax")
jit_step = functools.partial(plain_step, step=tn.jit(tn.train_step))


def jit_predict(problem: Problem):
    return functools.partial(tn.jit(tn.predict), build(problem.case), problem.x[0])


def predict(problem: Problem):
    """Unlike the peers and `jit_predict`, it first searches a batch for NaN and infinity."""
    if problem.case.batch == 1:
        return jit_predict(problem)
    return functools.partial(tn.predict, build(problem.case), problem.x[0], engine="native")
