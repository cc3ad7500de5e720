"""Random numbers as a pure function of a key and a position, so every engine draws the same."""

import hashlib
import math

import numpy as np

from typednn.core.annotations import Array, Shape, UInt32
from typednn.core.dispatch import primitive

Seed = int | np.integer | np.random.Generator


def make_key(seed: Seed) -> UInt32[Array, "2"]:
    return np.random.default_rng(seed).integers(2**32, size=2, dtype=np.uint32)


def fold_in(key: UInt32[Array, "2"], data: Array | str) -> UInt32[Array, "2"]:
    """A new key, unrelated to `key`, from a name or a counter."""
    if isinstance(data, str):
        data = np.frombuffer(hashlib.blake2s(data.encode(), digest_size=8).digest(), "<u4")
    return _scramble(_scramble(key) + data.astype(np.uint32))


def random_bits(key: UInt32[Array, "2"], shape: Shape) -> UInt32[Array, "..."]:
    """32 random bits for each position: a keyed hash of its index in C order."""
    return _scramble(_scramble(positions(shape) + key[0]) ^ key[1])


@primitive
def positions(shape: Shape) -> UInt32[Array, "..."]:
    """0, 1, 2, ... in C order. As a primitive it need not be stored in the compiled program."""
    return np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)


def _scramble(x: Array) -> Array:
    """A bijection on 32 bits; the constants are those of Chris Wellons's `lowbias32`."""
    bits: Array = x ^ (x >> 16)
    bits *= 0x7FEB352D
    bits ^= bits >> 15
    bits *= 0x846CA68B
    bits ^= bits >> 16
    return bits
