"""Between scikit-learn's lists of weights and a typednn model."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from typednn.core.annotations import Array, DType
from typednn.core.freeze import hand_over
from typednn.core.structure import structure_of
from typednn.engines.protocol import Engine
from typednn.layers.activations import ReLU, Sigmoid, Tanh
from typednn.layers.dropout import Dropout
from typednn.layers.linear import Linear
from typednn.layers.normalization import BatchNorm
from typednn.layers.protocol import Layer, forward
from typednn.layers.sequential import Sequential
from typednn.sklearn.sparse import SparseLinear
from typednn.training.evaluate import predict

Network: TypeAlias = Sequential[*tuple[Any, ...]]

_FEWEST_THREADED, _FEW_PRODUCTS = 1e5, 1e8  # in rows times weights
_blas_setting = threading.Lock()  # or one caller could restore the limit that another had set
_thread_pools = functools.cache(ThreadpoolController)
_ACTIVATIONS: dict[str, Callable[[], Layer]] = {"relu": ReLU, "tanh": Tanh, "logistic": Sigmoid}


def draw_weights(
    sizes: Sequence[int], activation: str, random: np.random.RandomState, dtype: DType
) -> tuple[list[Array], list[Array]]:
    """Glorot's uniform weights and biases, the very ones that scikit-learn draws for a seed.

    The weights are frozen, so that a model need not copy them.
    """
    weights, biases = [], []
    for shape in itertools.pairwise(sizes):
        bound = math.sqrt((2 if activation == "logistic" else 6) / sum(shape))
        weights.append(hand_over(random.uniform(-bound, bound, shape).astype(dtype, copy=False)))
        biases.append(random.uniform(-bound, bound, shape[1]).astype(dtype, copy=False))
    return weights, biases


def network(
    weights: Sequence[Array],
    biases: Sequence[Array],
    norms: Sequence[BatchNorm],
    activation: str,
    dropout: float,
    *,
    to_train: bool = False,
) -> Network:
    """Each hidden layer is linear, then its norm if any, the activation and dropout."""
    layers: list[Layer] = []
    for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if index:
            layers += norms[index - 1 : index]
            layers += [] if activation == "identity" else [_ACTIVATIONS[activation]()]
            layers += [Dropout(float(dropout))] if dropout else []
        layers.append((SparseLinear if to_train and not index else Linear)(weight, bias[None]))
    return Sequential(tuple(layers))


def parts_of(model: Network) -> tuple[list[Array], list[Array], list[BatchNorm]]:
    """What `network` takes, as arrays that users may write to."""
    linear = [layer for layer in model.layers if isinstance(layer, Linear | SparseLinear)]
    norms = [layer for layer in model.layers if isinstance(layer, BatchNorm)]
    return [x.weight.copy() for x in linear], [x.bias[0].copy() for x in linear], norms


def outputs(model: Network, x: Any) -> Array:
    """In evaluation mode."""
    with _blas_threads_for(model, x):
        return _through(predict, model, x)


def outputs_between_epochs(model: Network, x: Any, engine: Engine) -> Array:
    """On data that is known to be sound, and that will come again. `engine` is the training's."""
    x = x.astype(model.layers[0].weight.dtype, copy=False)
    with nullcontext() if engine == "numpy" else _blas_threads_for(model, x):
        return _through(lambda model, x: forward(model, x)[0], model, x)


@contextmanager
def _blas_threads_for(model: Network, x: Any) -> Iterator[None]:
    """Once woken, BLAS's threads spin for a tenth of a second and take cores from the next native
    epoch or fit. So a small job runs without them."""
    weights = sum(math.prod(leaf.shape) for leaf in structure_of(model).leaves)
    if not _FEWEST_THREADED < x.shape[0] * weights < _FEW_PRODUCTS:
        yield
        return
    with _blas_setting, _thread_pools().limit(limits=1, user_api="blas"):
        yield


def _through(run: Callable[[Network, Array], Array], model: Network, x: Any) -> Array:
    """SciPy takes a sparse matrix through the first layer."""
    if isinstance(x, np.ndarray):
        return run(model, x)
    first, *others = model.layers
    hidden: Array = (x @ first.weight + first.bias).astype(first.weight.dtype, copy=False)
    return run(Sequential(tuple(others)), hidden) if others else hidden
