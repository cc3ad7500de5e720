"""Mistakes in models and calls. Each is on the line whose comment has part of the message."""

from typing import Final

import numpy as np

import typednn as tn
from tests.mypy_plugin.cases import parts
from tests.mypy_plugin.cases.parts import HIDDEN, Scale, Weights, affine
from typednn import Array, Float, Linear

WIDE: Final = 32
TWICE: Final = 2 * WIDE


def widths_do_not_chain() -> None:
    tn.sequential(Linear.init(2, 64, rng=0), Linear.init(32, 3, rng=0))  # E: 64 in x, but 32


def through_an_activation() -> None:
    tn.sequential(
        tn.Linear.init(2, 64, rng=0),
        tn.ReLU(),
        tn.Linear.init(32, 3, rng=0),  # E: model.layers[2] (Linear): axis "in" is 64 in x, but 32
        tn.Tanh(),
    )


def final_sizes() -> None:
    first = Linear.init(2, WIDE, rng=0)
    tn.sequential(first, Linear.init(HIDDEN, 3, rng=0))  # E: 32 in x, but 16


def final_arithmetic() -> None:
    first = Linear.init(2, TWICE, rng=0)
    tn.sequential(first, Linear.init(parts.HIDDEN * 3, 3, rng=0))  # E: 64 in x, but 48


def keyword_sizes() -> None:
    last = Linear.init(out_features=8, in_features=3, rng=0)
    tn.sequential(Linear.init(2, 8, rng=0), last)  # E: 8 in x, but 3


def out_of_a_nested_model() -> None:
    body = tn.sequential(Linear.init(2, 8, rng=0), tn.ReLU())
    tn.sequential(body, Linear.init(9, 3, rng=0))  # E: 8 in x, but 9


def into_a_nested_model() -> None:
    head = tn.sequential(tn.Tanh(), Linear.init(9, 3, rng=0))
    tn.sequential(Linear.init(2, 8, rng=0), head)  # E: model.layers[1].layers[1] (Linear)


def inside_a_nested_model() -> None:
    inner = tn.sequential(Linear.init(2, 8, rng=0), Linear.init(9, 3, rng=0))  # E: 8 in x, but 9
    tn.sequential(inner, tn.ReLU())


def after_mlp() -> None:
    tn.sequential(tn.mlp([2, 8, 4], rng=0), Linear.init(8, 1, rng=0))  # E: 4 in x, but 8


def a_users_layer() -> None:
    tn.sequential(Linear.init(2, 8, rng=0), Scale.init(7))  # E: 8 in x, but 7


def a_users_layer_from_arrays() -> None:
    tn.sequential(Scale(np.ones(5)), tn.ReLU(), Linear.init(4, 2, rng=0))  # E: 5 in x, but 4


def through_frozen() -> None:
    body = tn.Frozen(Linear.init(2, 8, rng=0))
    tn.sequential(body, Linear.init(4, 2, rng=0))  # E: 8 in x, but 4


def the_class_itself() -> None:
    tn.Sequential((Linear.init(2, 8, rng=0), Linear.init(4, 2, rng=0)))  # E: 8 in x, but 4


def residual_changes_the_width() -> None:
    tn.Residual(Linear.init(4, 8, rng=0))  # E: (..., 8), cannot be added to its input, (..., 4)


def residual_around_a_block() -> None:
    block = tn.sequential(tn.ReLU(), Linear.init(4, 8, rng=0), Linear.init(8, 5, rng=0))
    tn.Residual(block)  # E: 5 is not 4


def shortcut_gives_another_width() -> None:
    tn.Residual(Linear.init(4, 8, rng=0), shortcut=Linear.init(4, 6, rng=0))  # E: 8 is not 6


def shortcut_takes_another_width() -> None:
    model = tn.Residual(Linear.init(4, 8, rng=0), Linear.init(5, 8, rng=0))  # E: 4 in x, but 5
    tn.forward(model, np.zeros((3, 4)))


def through_a_residual() -> None:
    block = tn.Residual(Linear.init(4, 4, rng=0))
    tn.sequential(block, Linear.init(6, 1, rng=0))  # E: 4 in x, but 6


def branches_take_different_widths() -> None:
    model = tn.concat(Linear.init(4, 8, rng=0), Linear.init(5, 8, rng=0))  # E: 4 in x, but 5
    tn.forward(model, np.zeros((3, 4)))


def branches_add_up() -> None:
    both = tn.concat(Linear.init(4, 8, rng=0), Linear.init(4, 3, rng=0))
    tn.sequential(both, Linear.init(8, 1, rng=0))  # E: 11 in x, but 8


def forward_of_the_wrong_width() -> None:
    model = tn.sequential(Linear.init(2, 8, rng=0), tn.ReLU())
    tn.forward(model, np.zeros((32, 3)))  # E: 3 in x, but 2


def predict_of_the_wrong_width(x: Float[Array, "batch 5"]) -> None:
    tn.predict(tn.mlp([4, 8, 2], rng=0), x)  # E: 5 in x, but 4


def method_of_the_wrong_width() -> None:
    x = np.random.default_rng(0).normal(size=(32, 3))
    Linear.init(2, 8, rng=0).forward(x, tn.Context())  # E: 3 in x, but 2


def method_of_a_model() -> None:
    tn.mlp([4, 2], rng=0).forward(np.ones((2, 3)), tn.Context())  # E: 3 in x, but 4


def input_of_the_wrong_rank() -> None:
    tn.forward(Scale.init(4), np.ones((2, 3, 4)))  # E: x has 3 axes, but "batch dim" needs 2


def step_of_the_wrong_width() -> None:
    state = tn.TrainState.init(tn.mlp([4, 2], rng=0), tn.MSE(), tn.SGD(0.1))
    for _ in range(2):
        state, _loss = tn.train_step(state, np.ones((8, 3)), np.ones((8, 2)))  # E: 3 in x, but 4


def output_of_a_model(x: Float[Array, "batch 4"]) -> Float[Array, "batch 3"]:
    logits, _ = tn.forward(tn.mlp([4, 8, 2], rng=0), x)
    return logits  # E: 2 is not 3


def weight_of_a_model() -> Float[Array, "8 4"]:
    return tn.mlp([4, 8, 2], rng=0).layers[0].weight  # E: (4, 8)


def arguments_disagree() -> None:
    affine(np.ones((5, 2)), np.ones((3, 4)), np.ones(4))  # E: axis "in" is 3 in w, but 2 in x


def keywords_disagree() -> None:
    affine(b=np.ones(5), w=np.ones((2, 4)), x=np.ones((5, 2)))  # E: 5 in b, but 4 in w


def names_disagree(x: Float[Array, "n d"], w: Float[Array, "k d"], b: Float[Array, "k"]) -> None:
    affine(x, w, b)  # E: is "k" in w, but "d" in x


def argument_of_the_wrong_rank(x: Float[Array, "n d"], w: Float[Array, "d k"]) -> None:
    affine(x, w, w)  # E: b has 2 axes, but "out" needs 1


def runs_disagree(a: Float[Array, "n 1"], b: Float[Array, "n"]) -> None:
    parts.distance(a, b)  # E: (n,) in b, but (n, 1) in a


def an_expression_disagrees() -> None:
    parts.interleave(np.ones(3), np.ones(7))  # E: 7 in both, but must be 6


def through_jit() -> None:
    fast = tn.jit(affine, engine="numpy")
    fast(np.ones((5, 2)), np.ones((3, 4)), np.ones(4))  # E: 3 in w, but 2 in x


def result_of_a_call(
    x: Float[Array, "n d"], w: Float[Array, "d k"], b: Float[Array, "k"]
) -> Float[Array, "n d"]:
    return parts.softmax(affine(x, w, b))  # E: "k" is not "d"


def fields_disagree() -> None:
    Linear(np.ones((2, 8)), np.ones((1, 4)))  # E: axis "out" is 4 in bias, but 8 in weight


def a_field_of_the_wrong_rank() -> None:
    Linear(np.ones((2, 8)), np.ones(8))  # E: bias has 1 axis


def a_users_record() -> None:
    Weights(first=np.ones((2, 8)), second=np.ones((4, 3)))  # E: 4 in second, but 8 in first


def a_named_tuple(x: Float[Array, "n d"]) -> parts.Pair:
    return parts.Pair(x, x[0])  # E: "d" in y, but "n" in x


def fields_of_an_argument(weights: Weights, x: Float[Array, "n in"]) -> Float[Array, "n out"]:
    return x @ weights.second  # E: "in" is not "hidden"


def a_record_and_an_array() -> None:
    def apply(weights: Weights, x: Float[Array, "n in"]) -> Float[Array, "n hidden"]:
        return x @ weights.first

    apply(Weights(np.ones((2, 8)), np.ones((8, 3))), np.ones((5, 4)))  # E: 4 in x, but 2


def a_cache_of_another_batch() -> None:
    layer = Scale.init(4)
    _, cache = layer.forward(np.ones((8, 4)), tn.Context())
    layer.backward(cache, np.ones((6, 4)))  # E: 6 in grad, but 8 in cache.x


def a_gradient_summed_along_the_wrong_axis() -> None:
    @tn.record
    class Shift:
        bias: Float[Array, "dim"]

        def forward(
            self, x: Float[Array, "batch dim"], ctx: tn.Context
        ) -> tuple[Float[Array, "batch dim"], int]:
            return x + self.bias, 0

        @tn.checked
        def backward(
            self, cache: int, grad: Float[Array, "batch dim"]
        ) -> tuple[Float[Array, "batch dim"], "Shift"]:
            return grad, Shift(grad.sum(axis=1))  # E: "batch" is not "dim"

    Shift(np.ones(3)).backward(0, np.ones((5, 3)))


def channels_do_not_chain() -> None:
    first = tn.sequential(tn.Conv2d.init(3, 8, 3, rng=0), tn.BatchNorm.init(8), tn.MaxPool2d(2))
    tn.sequential(first, tn.Conv2d.init(4, 8, 3, rng=0))  # E: 8 in x, but 4


def a_norm_of_another_width() -> None:
    tn.sequential(tn.Embedding.init(50, 8, rng=0), tn.LayerNorm.init(6))  # E: 8 in x, but 6


def after_a_recurrent_layer() -> None:
    reader = tn.sequential(tn.LSTM.init(4, 8, rng=0), tn.LastStep(), tn.Dropout(0.1))
    tn.sequential(reader, Linear.init(4, 2, rng=0))  # E: 8 in x, but 4


def both_directions_add_up() -> None:
    both = tn.Bidirectional(tn.GRU.init(4, 8, rng=0), tn.GRU.init(4, 8, rng=1))
    tn.sequential(both, Linear.init(8, 2, rng=0))  # E: 16 in x, but 8


def a_block_of_another_width() -> None:
    block = tn.transformer_block(16, 2, 32, rng=0)
    tn.sequential(tn.Embedding.init(50, 8, rng=0), block)  # E: 8 in x, but 16


def flattened_pictures(x: Float[Array, "n 8 8"]) -> None:
    tn.forward(tn.sequential(tn.Flatten(), Linear.init(60, 2, rng=0)), x)  # E: 64 in x, but 60


def a_module_of_another_width() -> None:
    tn.sequential(Linear.init(2, 8, rng=0), parts.Gate(np.ones(6)))  # E: 8 in x, but 6


def after_a_module() -> None:
    tn.sequential(parts.Gate(np.ones(6)), Linear.init(8, 2, rng=0))  # E: 6 in x, but 8


def a_layer_that_is_called(x: Float[Array, "n 3"]) -> None:
    Linear.init(2, 8, rng=0)(x, tn.Context())  # E: 3 in x, but 2
