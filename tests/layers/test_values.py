"""Small inputs whose right results are known, extreme ones among them."""

import numpy as np
import pytest

import typednn as tn
from tests.layers.support import (
    ENGINES,
    assert_close,
    lengths_mask,
    normal,
    run,
    there_and_back,
)
from typednn.graph.capture import capture

on_every_engine = pytest.mark.parametrize("engine", ENGINES)
INF, HUGE = np.inf, 3e38


def floats(values):
    return np.array(values, np.float32)


@on_every_engine
@pytest.mark.parametrize("offset", [1e4, 1e7])
def test_norms_survive_a_large_offset(engine, offset):
    x, expected = floats([0, 1, 2]) + floats(offset), floats([-1.224736, 0, 1.224736])
    assert_close(run(engine, tn.LayerNorm.init(3), x)[0], expected, 1e-6)
    assert_close(run(engine, tn.GroupNorm.init(1, 3), x[None])[0][0], expected, 1e-6)
    assert_close(run(engine, tn.BatchNorm.init(1), x[:, None])[0][:, 0], expected, 1e-6)


@on_every_engine
@pytest.mark.parametrize(
    "layer", [tn.LayerNorm.init(2), tn.RMSNorm.init(2), tn.GroupNorm.init(1, 2)]
)
def test_norms_survive_huge_and_tiny_values(engine, layer):
    y, *gradients = run(engine, layer, floats([[1e30, -1e30], [1e-30, -1e-30], [0, 0]]))
    assert_close(y, floats([[1, -1], [0, 0], [0, 0]]))
    assert all(np.isfinite(g).all() for g in tn.leaves(gradients).values())


@on_every_engine
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("layer", "values", "slopes"),
    [
        (tn.ReLU(), [0, 0, 0, HUGE, INF], [0, 0, 1, 1, 1]),
        (tn.LeakyReLU(0.5), [-INF, -HUGE / 2, 0, HUGE, INF], [0.5, 0.5, 1, 1, 1]),
        (tn.LeakyReLU(0), [0, 0, 0, HUGE, INF], [0, 0, 1, 1, 1]),
        (tn.GELU(), [0, 0, 0, HUGE, INF], [0, 0, 0.5, 1, 1]),
        (tn.GELU("tanh"), [0, 0, 0, HUGE, INF], [0, 0, 0.5, 1, 1]),
        (tn.SiLU(), [0, 0, 0, HUGE, INF], [0, 0, 0.5, 1, 1]),
        (tn.Softplus(), [0, 0, np.log(2), HUGE, INF], [0, 0, 0.5, 1, 1]),
        (tn.Tanh(), [-1, -1, 0, 1, 1], [0, 0, 1, 0, 0]),
        (tn.Sigmoid(), [0, 0, 0.5, 1, 1], [0, 0, 0.25, 0, 0]),
    ],
    ids=str,
)
def test_activations_at_the_extremes(engine, dtype, layer, values, slopes):
    y, grad_x, _ = run(engine, layer, np.array([-INF, -HUGE, 1e-30, HUGE, INF, np.nan], dtype))
    assert_close((y[:-1], grad_x[:-1]), (np.array(values), np.array(slopes)), 1e-6)
    assert np.isnan(y[-1])


@on_every_engine
def test_softmax_at_the_extremes(engine):
    x = floats([[1000, 0], [-INF, 5], [INF, 0], [HUGE, HUGE], [-INF, -INF]])
    y, grad_x, _ = run(engine, tn.Softmax(), x)
    assert_close(
        (y, grad_x), (floats([[1, 0], [0, 1], [1, 0], [0.5, 0.5], [0, 0]]), np.zeros((5, 2)))
    )


@on_every_engine
def test_long_sums_stay_accurate(engine):
    count = 1_000_000
    tenths = np.full((count, 2), 0.1, np.float32)
    sums = np.full(2, count / 10)
    assert_close(run(engine, tn.Linear.init(2, 2, rng=0), tenths, tenths)[2].bias[0], sums, 1e-5)
    grads = run(engine, tn.BatchNorm.init(2, momentum=1), tenths, tenths)[2]
    assert_close((grads.bias, 10 * grads.running_mean), (sums, np.ones(2)), 1e-5)
    ids = np.zeros(count, int)
    assert_close(run(engine, tn.Embedding.init(1, 2, rng=0), ids, tenths)[2].weight[0], sums, 1e-5)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_long_average_is_exact_to_rounding(engine):
    x = np.full((1, 1_000_000, 2), 10.1, np.float32)
    assert_close(run(engine, tn.GlobalAvgPool(), x)[0], x[:, 0], 1e-6)


@on_every_engine
def test_a_query_that_sees_only_padding_has_no_weights(engine):
    layer, x = tn.MultiHeadAttention.init(4, 2, causal=True, rng=0), normal(1, 3, 4)
    mask = np.array([[False, True, True]])
    _, cache = tn.jit(tn.forward, engine=engine)(layer, x, tn.Context(mask=mask))
    assert_close(cache.weights.sum(axis=-1), floats([[[0, 1, 1]] * 2]))
    assert not cache.weights[..., 0].any()
    assert all(np.isfinite(a).all() for a in tn.leaves(run(engine, layer, x, mask=mask)).values())


@on_every_engine
def test_the_first_of_equal_maxima_gets_the_gradient(engine):
    _, grad_x, _ = run(engine, tn.MaxPool2d(2), floats([1, 2, 2, 2]).reshape(1, 2, 2, 1))
    assert grad_x.ravel().tolist() == [0, 1, 0, 0]


@on_every_engine
def test_repeated_ids_add_up(engine):
    _, _, grads = run(engine, tn.Embedding.init(3, 1, rng=0), np.array([1, 1, 2]))
    assert grads.weight.ravel().tolist() == [0, 2, 1]


@on_every_engine
@pytest.mark.parametrize("wrong", [3, -1])
def test_an_id_out_of_range_is_refused(engine, wrong):
    with pytest.raises(ValueError, match=f"id {wrong} is out of range.* 0 to 2"):
        run(engine, tn.Embedding.init(3, 1, rng=0), np.array([1, wrong]))


@on_every_engine
@pytest.mark.parametrize("kind", [tn.LSTM, tn.GRU])
def test_padding_leaves_the_last_state_in_both_directions(engine, kind):
    both = tn.Bidirectional(kind.init(1, 3, rng=0), kind.init(1, 3, rng=1))
    model = tn.sequential(both, tn.LastStep())
    y, grad_x, grads = run(engine, model, floats([[[1], [2]]]))
    padded = run(engine, model, floats([[[1], [2], [0], [0]]]), mask=lengths_mask([2], 4))
    assert_close(padded, (y, np.pad(grad_x, ((0, 0), (0, 2), (0, 0))), grads), 1e-6)


@on_every_engine
@pytest.mark.parametrize("kind", [tn.LSTM, tn.GRU])
def test_single_steps_equal_the_whole_sequence(engine, kind):
    layer, x, state = kind.init(2, 3, rng=0), normal(4, 5, 2), None
    step = tn.jit(kind.step, engine=engine)
    for time, expected in enumerate(tn.predict(layer, x).swapaxes(0, 1)):
        y, state = step(layer, x[:, time], state)
        assert_close(y, expected, 1e-6)


def test_the_reset_gate_scales_the_recurrent_bias():
    zeros = np.zeros((1, 3), np.float32)
    layer = tn.GRU(zeros, zeros, zeros[0], floats([0, 0, 1]))
    assert_close(layer.step(zeros[:, :1])[0], floats([[0.231059]]), 1e-6)


@pytest.mark.parametrize("kind", [tn.LSTM, tn.GRU])
def test_the_graph_does_not_grow_with_time(kind):
    layer = kind.init(2, 3, rng=0)
    short, long = (
        capture(there_and_back, layer, normal(4, time, 2), tn.Context()).graph for time in (5, 200)
    )
    assert len(short.nodes) == len(long.nodes)


@on_every_engine
def test_dropout_keeps_the_mean_and_rests_in_evaluation(engine):
    x = np.ones(20_000, np.float32)
    y, grad_x, _ = run(engine, tn.Dropout(0.2), x)
    assert set(y) == {0, 1.25}
    assert y.mean() == pytest.approx(1, abs=0.02)
    assert_close((grad_x, run(engine, tn.Dropout(0.2), x, training=False)[0]), (y, x), 0)


def test_a_mask_of_the_wrong_shape_is_refused():
    with pytest.raises(tn.ShapeError, match=r"GRU: the mask has shape \(2, 4\)"):
        tn.predict(tn.GRU.init(2, 3, rng=0), normal(2, 5, 2), mask=np.ones((2, 4), bool))


def test_reshape_does_not_mix_padding_with_data():
    with pytest.raises(tn.ShapeError, match="would mix real positions with padding"):
        tn.predict(tn.Reshape((2, 4)), normal(2, 4, 2), mask=lengths_mask([4, 1], 4))


def test_flatten_zeroes_padding():
    y = tn.predict(tn.Flatten(), floats([[[1], [np.nan]]]), mask=lengths_mask([1], 2))
    assert y.tolist() == [[1, 0]]


def test_a_mask_may_cover_both_axes_of_an_image():
    model = tn.sequential(
        tn.Conv2d.init(2, 3, 3, padding=1, rng=0), tn.MaxPool2d(2), tn.GlobalAvgPool()
    )
    x = normal(1, 5, 6, 2)
    mask = np.pad(np.ones((1, 5, 6), bool), ((0, 0), (0, 4), (0, 1)))
    padded = np.pad(x, ((0, 0), (0, 4), (0, 1), (0, 0)), constant_values=np.nan)
    assert_close(tn.predict(model, padded, mask=mask), tn.predict(model, x))


@pytest.mark.parametrize("channels", [1, 8])
def test_a_large_batch_is_convolved_like_its_parts(channels):
    layer, x = tn.Conv2d.init(channels, 2, 5, rng=0, dtype=np.float64), normal(9, 40, 40, channels)
    parts = [run("numpy", layer, image[None]) for image in x]
    y, grad_x, grads = zip(*parts)
    total = tn.map_leaves(lambda *terms: sum(terms), *grads)
    assert_close(run("numpy", layer, x), (np.concatenate(y), np.concatenate(grad_x), total), 1e-9)


@on_every_engine
@pytest.mark.parametrize(
    "build",
    [
        lambda both: tn.sequential(both, tn.LastStep()),
        lambda both: tn.sequential(tn.Frozen(both), tn.Dropout(0.5), tn.LastStep()),
        lambda both: tn.sequential(tn.sequential(both), tn.sequential(tn.LastStep())),
        lambda both: tn.sequential(both, tn.concat(tn.LastStep(), tn.GlobalAvgPool())),
    ],
)
def test_the_last_step_of_each_direction_has_read_everything(engine, build):
    both = tn.Bidirectional(tn.GRU.init(2, 3, rng=0), tn.GRU.init(2, 3, rng=1))
    x = normal(4, 5, 2)
    ends = tn.predict(both.forwards, x)[:, -1], tn.predict(both.backwards, x[:, ::-1])[:, -1]
    assert_close(tn.predict(build(both), x, engine=engine)[:, :6], np.hstack(ends))


def test_a_last_step_that_is_moved_forgets_the_halves():
    both = tn.Bidirectional(tn.GRU.init(2, 1, rng=0), tn.GRU.init(2, 1, rng=1))
    last, x = tn.sequential(both, tn.LastStep()).layers[1], normal(4, 5, 2)
    assert_close(tn.predict(tn.sequential(tn.ReLU(), last), abs(x)), abs(x)[:, -1], 0)
