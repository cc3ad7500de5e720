"""What a layer knows besides its input."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import Array, Bool, Float, Int, Shape, UInt32
from typednn.core.calls import current_hook
from typednn.core.record import field, record, replace, with_setting
from typednn.ops.random import Seed, fold_in, make_key, random_bits
from typednn.ops.require import require

if TYPE_CHECKING:
    Key = Seed | Array
else:
    Key = UInt32[Array, "2"]  # `__post_init__` has made a key of any seed by the time it is checked


def as_mask(mask: Array | None) -> Array | None:
    """Tokenizers, for one, mark real positions with 1 and padding with 0."""
    if not isinstance(mask, np.ndarray) or mask.dtype.kind not in "iuf":
        return mask
    require((mask == 0) | (mask == 1), "a mask holds booleans, or 0 and 1, but not {}", mask)
    real: Array = mask != 0
    return real


@record
class Context:
    """The mode, the source of random numbers, and which positions of a sequence are real.

    `key` takes a seed. Draws depend only on the key, the `step`, the `path` of names given to
    `child` and the position in the result, so drawing twice gives the same numbers.
    """

    training: bool = False
    key: Key | None = None
    mask: Bool[Array, "..."] | None = None
    step: Int[Array, ""] | None = field(default=None, kw_only=True)
    path: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        if self.key is not None and np.ndim(self.key) == 0:  # type: ignore[arg-type]
            object.__setattr__(self, "key", make_key(self.key))  # type: ignore[arg-type]
        object.__setattr__(self, "mask", as_mask(self.mask))

    def child(self, name: str | int) -> "Context":
        """The context for a sub-layer, whose draws are unrelated to this one's."""
        if self.key is None:
            return self
        return with_setting(self, "path", f"{self.path}/{name!r}")

    def with_mask(self, mask: Bool[Array, "..."] | None) -> "Context":
        return self if mask is self.mask else replace(self, mask=as_mask(mask))

    def uniform(self, shape: int | Shape, dtype: DTypeLike = np.float32) -> Float[Array, "..."]:
        """Numbers in [0, 1), in steps of 2**-24."""
        return self._draw("uniform", shape, dtype)

    def normal(self, shape: int | Shape, dtype: DTypeLike = np.float32) -> Float[Array, "..."]:
        """Standard normal numbers, by the Box-Muller transform."""
        radius = np.sqrt(-2 * np.log(1 - self._draw("radius", shape, dtype)))
        draws: Array = radius * np.cos(2 * np.pi * self._draw("angle", shape, dtype))
        return draws

    def _draw(self, stream: str, shape: int | Shape, dtype: DTypeLike) -> Array:
        if not isinstance(self.key, np.ndarray):
            raise ValueError(
                "this context has no key to draw random numbers from: "
                "use state.context() or tn.Context(training=True, key=seed)"
            )
        key = fold_in(self.key, f"{self.path}:{stream}")
        if hook := current_hook():
            key = hook.key(key)
        if self.step is not None:
            key = fold_in(key, self.step)
        sizes = tuple(map(int, np.atleast_1d(shape)))
        bits = random_bits(key, sizes or (1,)).reshape(sizes)
        draws: Array = (bits >> 8).astype(np.int32).astype(dtype) * 2.0**-24
        return draws
