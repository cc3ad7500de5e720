"""Users' layers, written as people write NumPy, and with the slips that they make."""

import numpy as np
import pytest

import typednn as tn
from tests.layers.support import ENGINES, assert_close, lengths_mask, normal, run


@tn.record
class Double:
    def forward(self, x, ctx):
        return 2 * x, ()

    def backward(self, cache, grad):
        return 2 * grad, self


@tn.record
class DoubleInPlace:
    def forward(self, x, ctx):
        x *= 2
        return x, ()

    def backward(self, cache, grad):
        grad *= 2
        return grad, self


@tn.record
class Returns:
    """Gives whatever its two functions make of the array and of itself."""

    ahead: object = lambda x: (x, ())
    back: object = lambda grad, self: (grad, self)

    def forward(self, x, ctx):
        return self.ahead(x)

    def backward(self, cache, grad):
        return self.back(grad, self)


@tn.record
class AddTable:
    table: np.ndarray

    def forward(self, x, ctx):
        return x + self.table, ()

    def backward(self, cache, grad):
        return grad, self


@tn.record
class AddFixedTable(AddTable):
    table: np.ndarray = tn.field(role="state")


@tn.record
class AddPair:
    def forward(self, x, ctx):
        return x[0] + x[1], ()

    def backward(self, cache, grad):
        return (grad, grad), self


HOLDERS = {
    "alone": lambda layer: layer,
    "sequential": tn.sequential,
    "frozen": tn.Frozen,
    "residual": tn.Residual,
    "shortcut": lambda layer: tn.Residual(tn.Tanh(), layer),
    "concat": lambda layer: tn.concat(layer, tn.Tanh()),
    "bidirectional": lambda layer: tn.Bidirectional(layer, layer),
}
each_holder = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)


@each_holder
@pytest.mark.parametrize("engine", ENGINES)
def test_writing_in_place_reaches_no_other_branch_nor_the_caller(engine, hold):
    x = normal(2, 3, 4)
    grad = np.ones_like(tn.predict(hold(Double()), x))
    expected = run("numpy", tn.sequential(hold(tn.sequential(Double()))), x, grad)
    assert_close(run(engine, hold(DoubleInPlace()), x, grad), expected)
    assert (x == normal(2, 3, 4)).all()
    assert (grad == 1).all()


@each_holder
def test_two_rows_do_not_pass_for_a_pair(hold):
    x = normal(2, 3, 4)
    with pytest.raises(TypeError, match=r"Returns\)?: forward must return \(output, cache\)"):
        tn.predict(hold(Returns(ahead=lambda x: x)), x)
    with pytest.raises(TypeError, match=r"Returns\)?: backward must return \(the input's"):
        run("numpy", hold(Returns(back=lambda grad, _: grad)), x)
    with pytest.raises(TypeError, match="is self if there is nothing to train"):
        run("numpy", hold(Returns(back=lambda grad, _: (grad, None))), x)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_constant_is_not_trained_on_its_own_value(engine):
    def trained(layer):
        state = tn.TrainState.init(tn.sequential(layer), tn.MSE(), tn.SGD(0.1))
        return tn.fit(state, normal(4, 3), normal(4, 3), engine=engine)[0].model.layers[0]

    with pytest.raises(TypeError, match=r'returns self, so table would .*role="state"'):
        trained(AddTable(normal(3)))
    assert trained(AddFixedTable(normal(3))) == AddFixedTable(normal(3))
    frozen = tn.Frozen(tn.sequential(AddTable(normal(3))))
    assert trained(frozen) == frozen


@pytest.mark.parametrize("features", [3, 4])
def test_a_mask_over_time_never_weighs_features(features):
    pool = Returns(ahead=lambda x: (x.mean(axis=1), ()))
    model = tn.sequential(pool, tn.Linear.init(features, 3, rng=0))
    x, mask = normal(2, 3, features), lengths_mask([1, 2], 3)
    with pytest.raises(tn.ShapeError, match=r"layers\[0\] \(Returns\) turns .* output_mask"):
        tn.evaluate(model, tn.MSE(), x, normal(2, 3), mask=mask)


@pytest.mark.parametrize("engine", ENGINES)
def test_branches_take_a_tuple(engine):
    x = normal(2, 3), normal(2, 3, seed=1)
    for model in tn.concat(AddPair(), AddPair()), tn.Residual(AddPair(), AddPair()):
        assert_close(run(engine, model, x)[1], (np.full((2, 3), 2.0),) * 2)


def test_a_state_is_neither_a_model_nor_a_context():
    state = tn.TrainState.init(tn.mlp([2, 3], rng=0), tn.MSE(), tn.SGD(0.1))
    with pytest.raises(TypeError, match=r"TrainState: did you mean its \.model"):
        tn.predict(state, normal(4, 2))
    with pytest.raises(TypeError, match=r"ctx must be state\.context\(\)"):
        tn.forward(state.model, normal(4, 2), state)


@pytest.mark.parametrize(
    ("cls", "sizes"),
    [(tn.Linear, (2, 3)), (tn.Conv2d, (2, 8, 3)), (tn.LSTM, (2, 3)), (tn.BatchNorm, (2,))],
)
def test_sizes_given_to_the_class_point_to_init(cls, sizes):
    with pytest.raises(TypeError, match=rf"Did you mean {cls.__name__}\.init\(2, \.\.\.\)\?$"):
        cls(*sizes)


@pytest.mark.parametrize("engine", ENGINES)
def test_dropout_drops_infinity_too(engine):
    y, *_ = run(engine, tn.Dropout(0.5), np.full(32, np.inf, np.float32))
    assert set(y.tolist()) == {0, np.inf}


def test_a_counter_that_a_compiled_step_reads_counts_each_call():
    steps = [0]

    def step(state, x, y):
        steps[0] += 1
        return tn.train_step(state, x / steps[0], y)

    state = tn.TrainState.init(tn.mlp([2, 2], rng=0), tn.MSE(), tn.SGD(0.1))
    compiled, x, y = tn.jit(step), normal(4, 2), normal(4, 2)
    for count in (1, 2, 3):
        assert compiled(state, x, y)[1] == pytest.approx(tn.train_step(state, x / count, y)[1])
    assert steps == [3]
