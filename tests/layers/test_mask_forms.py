import numpy as np
import pytest

import typednn as tn
from tests.layers.support import normal
from tests.reference import assert_trees_close, message_of, on_each_engine

X, Y, MASK = normal(5, 4, 2), np.arange(5) % 2, np.tri(5, 4, dtype=bool)
MODEL = tn.sequential(tn.GRU.init(2, 2, rng=0), tn.LastStep())
STATE = tn.TrainState.init(MODEL, tn.CrossEntropy(), tn.SGD(0.1))


@on_each_engine
@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
def test_zeros_and_ones_are_a_mask(dtype, engine):
    mask, step = MASK.astype(dtype), tn.jit(tn.train_step, engine=engine)
    assert_trees_close(step(STATE, X, Y, mask=mask), tn.train_step(STATE, X, Y, mask=MASK))
    found = tn.fit(STATE, X, Y, mask=mask.tolist(), validation=(X, Y, mask), engine=engine)
    assert found == tn.fit(STATE, X, Y, mask=MASK, validation=(X, Y, MASK), engine=engine)
    assert "but not 2" in message_of(ValueError, tn.predict, MODEL, X, mask=mask * 2)


@tn.record
class Product:
    def forward(self, pair, ctx):
        return pair[0] * pair[1], pair

    def backward(self, pair, grad):
        return (grad * pair[1], grad * pair[0]), self


@on_each_engine
def test_the_padding_of_several_inputs_may_hold_nan(engine):
    model = tn.sequential(Product(), tn.Linear.init(2, 2, rng=0), MODEL)
    state, junk = tn.TrainState.init(model, STATE.loss, STATE.optimizer), np.float32(np.nan)
    step, x = tn.jit(tn.train_step, engine=engine), np.where(MASK[..., None], X, junk)
    assert_trees_close(step(state, (x, x), Y, mask=MASK), step(state, (X, X), Y, mask=MASK))
