"""Correct models. Any report here is a false one."""

from typing import Final

import numpy as np

import typednn as tn
from tests.mypy_plugin.cases.parts import HIDDEN, Gate, Scale
from typednn import Array, Float, Int, Linear

CLASSES: Final = 3


def a_chain(x: Float[Array, "n 2"]) -> Float[Array, "n 3"]:
    model = tn.sequential(
        Linear.init(2, HIDDEN, rng=0), tn.ReLU(), Scale.init(16), Linear.init(16, CLASSES, rng=0)
    )
    return tn.predict(model, x)


def sizes_known_at_run_time(x: Float[Array, "n d"]) -> Float[Array, "n d"]:
    width = int(np.abs(x).argmax()) + 1
    model = tn.sequential(
        Linear.init(x.shape[1], width, rng=0), Linear.init(width, len(x.T), rng=0)
    )
    return tn.forward(model, x)[0]


def a_name_that_fits_a_literal(x: Float[Array, "n three"]) -> Float[Array, "n 2"]:
    return tn.predict(tn.mlp([3, 8, 2], rng=0), x)


def a_list_of_layers(x: Float[Array, "n 2"]) -> Float[Array, "n 5"]:
    layers: list[tn.Layer] = [Linear.init(2, 4, rng=0)]
    layers.append(Linear.init(4, 7, rng=0))
    return tn.predict(tn.sequential(Linear.init(2, 2, rng=0), *layers, Linear.init(7, 5, rng=0)), x)


def a_list_of_sizes(x: Float[Array, "n 2"]) -> Float[Array, "n 5"]:
    sizes = [2, 4]
    sizes.append(5)
    return tn.predict(tn.mlp(sizes, activation=tn.Tanh(), rng=0), x)


def layers_made_in_a_loop(x: Float[Array, "n 2"]) -> Float[Array, "n 16"]:
    width = 2
    for _ in range(3):
        x, _cache = tn.forward(Linear.init(width, 2 * width, rng=0), x)
        width *= 2
    return x


def a_model_bound_twice(x: Float[Array, "n 3"]) -> Float[Array, "n 4"]:
    model = Linear.init(2, 3, rng=0)
    model = Linear.init(3, 4, rng=0)
    return tn.predict(model, x)


def a_model_from_either_branch(x: Float[Array, "n 3"]) -> Array:
    is_narrow = bool(x.sum() > 0)
    model = Linear.init(2, 1, rng=0) if is_narrow else Linear.init(3, 1, rng=0)
    return tn.predict(model, x[:, :2] if is_narrow else x)


def residuals(x: Float[Array, "n 4"]) -> Float[Array, "n 6"]:
    block = tn.Residual(
        tn.sequential(Linear.init(4, 8, rng=0), tn.ReLU(), Linear.init(8, 4, rng=0))
    )
    wider = tn.Residual(Linear.init(4, 6, rng=0), shortcut=Linear.init(4, 6, rng=1))
    return tn.predict(tn.sequential(block, tn.Residual(tn.Tanh()), wider), x)


def branches(x: Float[Array, "n 4"]) -> Float[Array, "n 1"]:
    both = tn.concat(Linear.init(4, 8, rng=0), tn.ReLU(), tn.Frozen(tn.mlp([4, 3], rng=0)))
    return tn.predict(tn.sequential(both, Linear.init(15, 1, rng=0)), x)


def a_residual_around_branches(x: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
    halves = tn.concat(Linear.init(4, 1, rng=0), Linear.init(4, 3, rng=0))
    return tn.predict(tn.Residual(halves), x)


def one_row_and_many_axes(
    row: Float[Array, "2"], block: Float[Array, "a b 2"]
) -> tuple[Float[Array, "5"], Float[Array, "a b 5"]]:
    layer = Linear.init(2, 5, rng=0)
    return tn.forward(layer, row)[0], tn.forward(layer, block)[0]


def two_layers_have_their_own_names(x: Float[Array, "n 2"]) -> Float[Array, "n 3"]:
    def both(first: Linear, second: Linear, x: Float[Array, "n in"]) -> Float[Array, "n out"]:
        return x @ first.weight @ second.weight

    return both(Linear.init(2, 8, rng=0), Linear.init(8, 3, rng=0), x)


def a_square_layer_twice(x: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
    def twice(layer: Linear, h: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return h + h @ layer.weight @ layer.weight

    return twice(Linear.init(4, 4, rng=0), x)


def a_layer_of_one_input(t: Float[Array, "n"]) -> Float[Array, "n 4"]:
    def embed(layer: Linear, t: Float[Array, "n"]) -> Float[Array, "n out"]:
        return tn.forward(layer, t[:, None])[0]

    return embed(Linear.init(1, 4, rng=0), t)


def a_new_layer_from_an_old_one() -> Float[Array, "8 2"]:
    @tn.checked
    def turned(layer: Linear) -> Linear:
        return Linear(layer.weight.T, np.zeros((1, len(layer.weight)), np.float32))

    return turned(Linear.init(2, 8, rng=0)).weight


def training(x: Float[Array, "n 2"], y: Int[Array, "n"]) -> Float[Array, "2 8"]:
    state = tn.TrainState.init(tn.mlp([2, 8, 3], rng=0), tn.CrossEntropy(), tn.SGD(0.1))
    for _ in range(2):
        state, _loss = tn.train_step(state, x, y)
    state, _history = tn.fit(state, x, y, engine="numpy")
    tn.evaluate(state.model, state.loss, x, y)
    return state.model.layers[0].weight


def a_step_by_hand(x: Float[Array, "n 2"], y: Float[Array, "n 3"]) -> Float[Array, "2 3"]:
    model, loss = Linear.init(2, 3, rng=0), tn.MSE()
    outputs, cache = tn.forward(model, x)
    _, loss_cache = loss.forward(outputs, y)
    _, grads = model.backward(cache, loss.backward(loss_cache))
    return model.weight - 0.1 * grads.weight


def a_convolutional_network(x: Float[Array, "n 8 8 1"]) -> Float[Array, "n 10"]:
    model = tn.sequential(
        tn.Conv2d.init(1, 4, 3, rng=0),
        tn.Residual(tn.Conv2d.init(4, 4, 3, padding=1, groups=2, rng=0)),
        tn.MaxPool2d(2),
        tn.Flatten(),
        Linear.init(36, 10, rng=0),
    )
    return tn.predict(model, x)


def a_language_model(ids: Int[Array, "n 5"]) -> Float[Array, "n 5 50"]:
    model = tn.sequential(
        tn.Embedding.init(50, 8, rng=0),
        tn.PositionEmbedding.init(16, 8, rng=0),
        tn.transformer_block(8, 2, 32, causal=True, rng=0),
        Linear.init(8, 50, bias=False, rng=0),
    )
    return tn.predict(model, ids)


def a_reader(x: Float[Array, "n t 4"]) -> Float[Array, "n 2"]:
    both = tn.Bidirectional(tn.LSTM.init(4, 8, rng=0), tn.LSTM.init(4, 8, rng=1))
    return tn.predict(tn.sequential(both, tn.LastStep(), Linear.init(16, 2, rng=0)), x)


def one_output_as_a_vector(x: Float[Array, "n 4"]) -> Float[Array, "n"]:
    def scores(layer: Linear, x: Float[Array, "n d"]) -> Float[Array, "n"]:
        return (x @ layer.weight).ravel()

    return scores(Linear.init(4, 1, rng=0), x)


def modules_and_layers_that_are_called(x: Float[Array, "n 2"]) -> Float[Array, "n 3"]:
    gate, ctx = Gate(np.ones(2)), tn.Context()
    model = tn.sequential(gate, Linear.init(2, 3, rng=0))
    return model(gate.forward(gate(x, ctx), ctx)[0], ctx)
