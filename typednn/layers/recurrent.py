"""Recurrent layers. Their gates lie side by side in the weights, in PyTorch's order."""

import math
from typing import Annotated, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import Array, Bool, Dim, Float
from typednn.core.checked import checked
from typednn.core.errors import ShapeError
from typednn.core.record import field, record, replace
from typednn.core.settings import require_count
from typednn.layers.context import Context
from typednn.layers.masks import only, real_positions
from typednn.layers.parameters import bias_grad, plus, project, uniform, weight_grad
from typednn.layers.protocol import KitLayer
from typednn.ops.random import Seed
from typednn.ops.scan import scan

Arrays: TypeAlias = tuple[Array, ...]


@record
class RecurrentCache:
    x: Float[Array, "time batch in"]
    previous: Float[Array, "time batch hidden"]  # the output that each step started from
    saved: tuple[Float[Array, "time batch _"], ...]
    real: Bool[Array, "time batch 1"] | None


@record
class _Recurrent(KitLayer):
    """The loop over time. A subclass gives one step of it, forwards and backwards.

    The state is a tuple of arrays, the first of which is the output. It starts at zero and passes
    over padding unchanged, where the output is zero.
    """

    _gates: ClassVar[int]
    _states: ClassVar[int]

    input_weight: Float[Array, "in gates"]
    hidden_weight: Float[Array, "hidden gates"]
    input_bias: Float[Array, "gates"] | None = field(role="no_decay", default=None)
    hidden_bias: Float[Array, "gates"] | None = field(role="no_decay", default=None)

    @classmethod
    def init(
        cls,
        input_size: Annotated[int, Dim("in")],
        hidden_size: Annotated[int, Dim("hidden")],
        *,
        bias: bool = True,
        rng: Seed,
        dtype: DTypeLike = np.float32,
    ) -> Self:
        """Weights and biases drawn evenly from ±1 / sqrt(hidden_size)."""
        require_count("input_size", input_size)
        require_count("hidden_size", hidden_size)
        gates, generator = cls._gates * hidden_size, np.random.default_rng(rng)
        shapes = [(input_size, gates), (hidden_size, gates), *[(gates,), (gates,)] * bias]
        return cls(*(uniform(s, 1 / math.sqrt(hidden_size), generator, dtype) for s in shapes))

    def check_shapes(self) -> None:
        hidden, gates = self.hidden_weight.shape
        if gates != self._gates * hidden:
            raise ShapeError(
                f'{type(self).__name__}: axis "gates" is {gates} in hidden_weight, '
                f'but must be {self._gates} times "hidden", which is {hidden}'
            )

    def forward(
        self, x: Float[Array, "batch time in"], ctx: Context
    ) -> tuple[Float[Array, "batch time hidden"], RecurrentCache]:
        real = real_positions(self, ctx, x.shape[:2])
        x = only(real, x).swapaxes(0, 1)
        real = None if real is None else real.swapaxes(0, 1)

        def step(state: Arrays, inputs: tuple[Array, Array | None]) -> tuple[Arrays, Arrays]:
            projected, is_real = inputs
            new_state, saved = self._advance(projected, state)
            state = _choose(is_real, new_state, state)
            return state, (state[0], *saved)

        projected = self._project(x)
        first = self._zeros(projected[0])
        _, stacked = scan(step, first, (projected, real))
        outputs, saved = stacked[0], stacked[1:]
        previous = np.concatenate([first[0][None], outputs])[:-1]
        return only(real, outputs).swapaxes(0, 1), RecurrentCache(x, previous, saved, real)

    def backward(
        self, cache: RecurrentCache, grad: Float[Array, "batch time hidden"]
    ) -> tuple[Float[Array, "batch time in"], Self]:
        def step(
            later: Arrays, inputs: tuple[Array, Arrays, Array | None]
        ) -> tuple[Arrays, Arrays]:
            grad_output, saved, is_real = inputs
            earlier, grad_gates = self._retreat(saved, (later[0] + grad_output, *later[1:]))
            return _choose(is_real, earlier, later), tuple(only(is_real, g) for g in grad_gates)

        inputs = grad.swapaxes(0, 1), cache.saved, cache.real
        _, grad_gates = scan(step, self._zeros(grad), inputs, reverse=True)
        from_input, from_hidden = grad_gates[0], grad_gates[-1]
        grads = replace(
            self,
            input_weight=weight_grad(cache.x, from_input),
            hidden_weight=weight_grad(cache.previous, from_hidden),
            input_bias=bias_grad(self.input_bias, from_input),
            hidden_bias=bias_grad(self.hidden_bias, from_hidden),
        )
        return project(from_input, self.input_weight.T).swapaxes(0, 1), grads

    def _zeros(self, rows: Array) -> Arrays:
        dtype = np.result_type(rows.dtype, self.hidden_weight.dtype)
        return (np.zeros((len(rows), len(self.hidden_weight)), dtype),) * self._states

    def _project(self, x: Array) -> Array:
        """The part of the gates that does not depend on the state."""
        return project(x, self.input_weight, self.input_bias)

    def _advance(self, projected: Array, state: Arrays) -> tuple[Arrays, Arrays]:
        """The next state, and what `_retreat` will need."""
        raise NotImplementedError

    def _retreat(self, saved: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        """The gradients of the state before, and of the gates' parts from input and from state."""
        raise NotImplementedError


@record
class LSTM(_Recurrent):
    """Long short-term memory, with the gates input, forget, candidate and output.

    cell = forget * cell + input * candidate; hidden = output * tanh(cell).
    """

    _gates = 4
    _states = 2

    @checked
    def step(
        self,
        x: Float[Array, "batch in"],
        state: tuple[Float[Array, "batch hidden"], Float[Array, "batch hidden"]] | None = None,
    ) -> tuple[
        Float[Array, "batch hidden"],
        tuple[Float[Array, "batch hidden"], Float[Array, "batch hidden"]],
    ]:
        """One step from the state `(hidden, cell)`, or from zeros: the output and the new state."""
        projected = self._project(x.astype(self.input_weight.dtype, copy=False))
        (hidden, cell), _ = self._advance(projected, state or self._zeros(projected))
        return hidden, (hidden, cell)

    def _project(self, x: Array) -> Array:
        return plus(super()._project(x), self.hidden_bias)

    def _advance(self, projected: Array, state: Arrays) -> tuple[Arrays, Arrays]:
        hidden, cell = state
        i, f, g, o = _split(projected + hidden @ self.hidden_weight, 4)
        i, f, g, o = _gate(i), _gate(f), np.tanh(g), _gate(o)
        new_cell = f * cell + i * g
        squashed = np.tanh(new_cell)
        return (o * squashed, new_cell), (i, f, g, o, cell, squashed)

    def _retreat(self, saved: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        i, f, g, o, cell, squashed = saved
        grad_hidden, grad_cell = grad
        grad_squashed = grad_hidden * o
        grad_cell = grad_cell + grad_squashed * (1 - squashed * squashed)
        grad_candidate, grad_before = grad_cell * i, grad_cell * f
        parts = [
            grad_candidate * g * (1 - i),
            grad_before * cell * (1 - f),
            grad_candidate * (1 - g * g),
            grad_squashed * squashed * (1 - o),
        ]
        grad_gates = np.concatenate(parts, axis=-1)
        return (grad_gates @ self.hidden_weight.T, grad_before), (grad_gates,)


@record
class GRU(_Recurrent):
    """A gated recurrent unit, with the gates reset, update and candidate.

    hidden = (1 - update) * candidate + update * hidden. The reset gate scales the state's part of
    the candidate after its weight and bias.
    """

    _gates = 3
    _states = 1

    @checked
    def step(
        self, x: Float[Array, "batch in"], state: Float[Array, "batch hidden"] | None = None
    ) -> tuple[Float[Array, "batch hidden"], Float[Array, "batch hidden"]]:
        """One step from `state`, or from zeros: the output and the new state, which are equal."""
        projected = self._project(x.astype(self.input_weight.dtype, copy=False))
        (hidden,), _ = self._advance(
            projected, self._zeros(projected) if state is None else (state,)
        )
        return hidden, hidden

    def _advance(self, projected: Array, state: Arrays) -> tuple[Arrays, Arrays]:
        (hidden,) = state
        x_r, x_z, x_n = _split(projected, 3)
        h_r, h_z, h_n = _split(plus(hidden @ self.hidden_weight, self.hidden_bias), 3)
        r, z = _gate(x_r + h_r), _gate(x_z + h_z)
        n = np.tanh(x_n + r * h_n)
        gap = hidden - n
        return (n + z * gap,), (r, z, n, h_n, gap)

    def _retreat(self, saved: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        r, z, n, h_n, gap = saved
        kept, taken = grad[0] * z, grad[0] * (1 - z)
        grad_n = taken * (1 - n * n)
        grad_h_n = grad_n * r
        grad_r, grad_z = grad_h_n * h_n * (1 - r), taken * gap * z
        from_input = np.concatenate([grad_r, grad_z, grad_n], axis=-1)
        from_hidden = np.concatenate([grad_r, grad_z, grad_h_n], axis=-1)
        return (kept + from_hidden @ self.hidden_weight.T,), (from_input, from_hidden)


def _gate(x: Array) -> Array:
    """The sigmoid in its cheapest form; a gate needs no relative precision near 0."""
    y: Array = 0.5 * np.tanh(0.5 * x) + 0.5
    return y


def _split(gates: Array, count: int) -> list[Array]:
    width = gates.shape[1] // count
    return [gates[:, k * width : (k + 1) * width] for k in range(count)]


def _choose(is_real: Array | None, new: Arrays, old: Arrays) -> Arrays:
    return new if is_real is None else tuple(np.where(is_real, a, b) for a, b in zip(new, old))
