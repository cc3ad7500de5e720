"""Layers and steps as users write them."""

import numpy as np

import typednn as tn
from typednn import Array, Float


@tn.record
class ScaleCache:
    x: Float[Array, "batch dim"]


@tn.record
class Scale:
    gain: Float[Array, "dim"]

    @tn.checked
    def forward(
        self, x: Float[Array, "batch dim"], ctx: tn.Context
    ) -> tuple[Float[Array, "batch dim"], ScaleCache]:
        return x * self.gain, ScaleCache(x)

    @tn.checked
    def backward(
        self, cache: ScaleCache, grad: Float[Array, "batch dim"]
    ) -> tuple[Float[Array, "batch dim"], "Scale"]:
        return grad * self.gain, Scale((grad * cache.x).sum(axis=0))


@tn.record
class Apply:
    """y = function(x, ctx), with the gradient passed straight through."""

    function: object

    def forward(self, x, ctx):
        return self.function(x, ctx), ()

    def backward(self, cache, grad):
        return grad, self


@tn.record
class Recorder:
    """Passes its input on, and keeps the first feature of the latest rows as its state."""

    rows: Float[Array, "count"] = tn.field(role="state")

    def forward(self, x, ctx):
        return x, np.concatenate([self.rows, x[:, 0]])[len(x) :]

    def backward(self, cache, grad):
        return grad, Recorder(cache)


def five_lines(state, x, y):
    logits, cache = tn.forward(state.model, x, state.context())
    loss, loss_cache = state.loss.forward(logits, y)
    grad = state.loss.backward(loss_cache)
    _, grads = tn.backward(state.model, cache, grad)
    return tn.apply_gradients(state, grads), loss


def state_with(layer, optimizer=None):
    """A small classifier with `layer` in the middle, where there are 8 features."""
    model = tn.sequential(tn.Linear.init(2, 8, rng=0), layer, tn.Linear.init(8, 3, rng=1))
    return tn.TrainState.init(model, tn.CrossEntropy(), optimizer or tn.SGD(0.1))


def busy_state():
    """With all that a resumed run could lose: moments, draws, running means and a schedule."""
    middle = tn.sequential(tn.BatchNorm.init(8), tn.Tanh(), tn.Dropout(0.2))
    return state_with(middle, tn.Adam(tn.Warmup(tn.CosineDecay(0.01, 20), 2)))
