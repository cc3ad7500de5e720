"""Where arrays lie. A batch's rows are split across the devices, and all else is on each.

XLA's partitioner works out the rest, so the results are those of the whole batch on one device.
"""

import functools
import zlib
from collections.abc import Sequence

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from typednn.core.annotations import Array
from typednn.engines.jax.checks import ALL_PASSED
from typednn.engines.protocol import Placement


class Devices:
    def __init__(self, devices: list[jax.Device]) -> None:
        self._mesh = Mesh(np.array(devices), ("batch",))
        self.are_cpus = devices[0].platform == "cpu"
        self.everywhere = NamedSharding(self._mesh, PartitionSpec())
        self._along = [
            NamedSharding(self._mesh, PartitionSpec(*before, "batch")) for before in ([], [None])
        ]
        processes = sorted({device.process_index for device in devices})
        rank = processes.index(jax.process_index())
        self.placement = Placement(rank, len(processes), wants_long_calls=True)

    @functools.cached_property
    def all_passed(self) -> jax.Array:
        return self.place([ALL_PASSED])[0]

    def place(self, arrays: Sequence[Array], batch_axis: int | None = None) -> list[jax.Array]:
        """JAX takes only even shares from the host, so an uneven batch waits for `split`."""
        shardings = [
            self.everywhere
            if batch_axis in (None, array.ndim) or array.shape[batch_axis or 0] % self._mesh.size
            else self._along[batch_axis or 0]
            for array in arrays
        ]
        if self.placement.processes == 1:
            placed: list[jax.Array] = jax.device_put(list(arrays), shardings)
            return placed
        return [
            jax.make_array_from_process_local_data(sharding, np.asarray(array), array.shape)
            for array, sharding in zip(arrays, shardings)
        ]

    def split(self, array: jax.Array, batch_axis: int) -> jax.Array:
        """Within compiled code, where XLA pads uneven shares and leaves the padding out of sums."""
        if self._mesh.size == 1 or array.ndim == batch_axis:  # a batch may come with one number
            return array
        shares: jax.Array = lax.with_sharding_constraint(array, self._along[batch_axis])
        return shares

    def require_agreement(self, arrays: Sequence[Array]) -> None:
        """Processes that start from different values would drift apart unnoticed."""
        if self.placement.processes == 1:
            return
        own = zlib.crc32(str([(array.shape, array.dtype) for array in arrays]).encode())
        for array in arrays:
            own = zlib.crc32(np.ascontiguousarray(array).data, own)
        checksums = multihost_utils.process_allgather(np.uint32(own))
        if others := np.flatnonzero(checksums != checksums[0]).tolist():
            raise ValueError(
                f"process {others[0]} has a different model or different data from process 0. "
                "Every process must make the same calls with the same arguments: seed each alike, "
                "and give each all of the data."
            )


def current_devices() -> Devices:
    """All that JAX has, in every process, unless `jax.default_device` chooses."""
    chosen = jax.default_device.value
    return _devices(tuple([chosen] if isinstance(chosen, jax.Device) else jax.devices(chosen)))


@functools.cache
def _devices(devices: tuple[jax.Device, ...]) -> Devices:
    return Devices(list(devices))


def placement() -> Placement:
    return current_devices().placement


def fetch(array: jax.Array) -> Array:
    """A read-only view or copy of an array that is on each device. It needs no other process."""
    return np.asarray(array.addressable_data(0))
