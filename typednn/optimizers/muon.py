"""Muon (Jordan et al., 2024)."""

import math
from typing import Literal

import numpy as np

from typednn.core.annotations import Array
from typednn.core.freeze import frozen_zeros
from typednn.core.record import field, record
from typednn.core.settings import require_count, require_positive, require_range
from typednn.optimizers.adam import Moments, adam_change
from typednn.optimizers.arraywise import (
    Arraywise,
    Number,
    Rate,
    flush_subnormal,
    hold_as_arrays,
    shrunk,
)

_QUINTIC = 3.4445, -4.7750, 2.0315  # drives every singular value in (0, 1] towards 1


@record
class Muon(Arraywise[Array | Moments]):
    """Momentum whose step is replaced by the nearest orthogonal matrix, with decay as in `AdamW`.

    A kernel counts as a matrix from its patch to its last axis. Biases and all else with one row
    or one column take AdamW's step, at the same rate.
    """

    lr: Rate = 1e-3
    weight_decay: Number = field(default=0.1, kw_only=True)
    momentum: float = field(default=0.95, kw_only=True)
    nesterov: bool = field(default=True, kw_only=True)
    eps: float = field(default=1e-7, kw_only=True)
    ns_steps: int = field(default=5, kw_only=True)
    adjust_lr_fn: Literal["original", "match_rms_adamw"] = field(default="original", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        hold_as_arrays(self, "weight_decay")
        require_range("momentum", self.momentum, 0, 1)
        require_positive("eps", self.eps)
        require_count("ns_steps", self.ns_steps)
        if self.adjust_lr_fn not in ("original", "match_rms_adamw"):
            raise ValueError(
                f"adjust_lr_fn must be 'original' or 'match_rms_adamw', not {self.adjust_lr_fn!r}"
            )

    def init_array(self, param: Array) -> Array | Moments:
        zeros = frozen_zeros(param)
        is_matrix = param.ndim > 1 and 1 < param.shape[-1] < param.size
        return zeros if is_matrix else Moments(zeros, zeros)

    def update_array(
        self,
        param: Array,
        grad: Array,
        slot: Array | Moments,
        lr: Array,
        count: Array,
        decays: bool,
    ) -> tuple[Array, Array | Moments]:
        param = shrunk(param, lr, self.weight_decay, decays)
        if isinstance(slot, Moments):
            change, moments = adam_change(grad, slot, lr, count, (0.9, 0.999), 1e-8)
            return param - change, moments
        mean = flush_subnormal(self.momentum * slot + (1 - self.momentum) * grad)
        direction = self.momentum * mean + (1 - self.momentum) * grad if self.nesterov else mean
        matrix = self._orthogonalized(direction.reshape(-1, param.shape[-1]))
        return param - lr * self._gain(*matrix.shape) * matrix.reshape(param.shape), mean

    def _orthogonalized(self, x: Array) -> Array:
        """By Newton-Schulz iteration, on the side that makes the products small."""
        if x.shape[0] > x.shape[1]:
            return self._orthogonalized(x.T).T
        norm = np.sqrt(np.square(x.astype(np.float64)).sum())
        x = x * (1 / np.maximum(norm, self.eps)).astype(x.dtype)
        a, b, c = _QUINTIC
        for _ in range(self.ns_steps):
            gram = x @ x.T
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        orthogonal: Array = x
        return orthogonal

    def _gain(self, fan_in: int, fan_out: int) -> float:
        if self.adjust_lr_fn == "original":
            return math.sqrt(max(1, fan_out / fan_in))
        return 0.2 * math.sqrt(max(fan_in, fan_out))
