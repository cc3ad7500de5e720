"""Neural networks in plain NumPy, in which shape mistakes cannot hide."""

from typednn import datasets, ops
from typednn.core.annotations import Array, Bool, Dim, Float, Int
from typednn.core.checked import checked
from typednn.core.errors import ShapeError, TraceError
from typednn.core.record import field, record
from typednn.core.switch import checks
from typednn.core.tree import leaves, map_leaves, with_leaves
from typednn.engines.jit import jit
from typednn.inspect.trace import trace
from typednn.layers.activations import ReLU, Sigmoid, Tanh
from typednn.layers.context import Context
from typednn.layers.linear import Linear
from typednn.layers.protocol import Layer, backward, forward
from typednn.layers.sequential import Sequential, mlp, sequential
from typednn.layers.structure import Concat, Frozen, Residual, concat
from typednn.losses.cross_entropy import CrossEntropy
from typednn.losses.protocol import Loss
from typednn.losses.regression import MSE
from typednn.ops.require import require
from typednn.optimizers.adam import Adam
from typednn.optimizers.protocol import Optimizer
from typednn.optimizers.sgd import SGD
from typednn.training.epoch import train_epoch
from typednn.training.evaluate import evaluate, predict
from typednn.training.fit import fit
from typednn.training.state import TrainState, apply_gradients
from typednn.training.step import train_step

__version__ = "0.1.0"

__all__ = [
    "MSE",
    "SGD",
    "Adam",
    "Array",
    "Bool",
    "Concat",
    "Context",
    "CrossEntropy",
    "Dim",
    "Float",
    "Frozen",
    "Int",
    "Layer",
    "Linear",
    "Loss",
    "Optimizer",
    "ReLU",
    "Residual",
    "Sequential",
    "ShapeError",
    "Sigmoid",
    "Tanh",
    "TraceError",
    "TrainState",
    "apply_gradients",
    "backward",
    "checked",
    "checks",
    "concat",
    "datasets",
    "evaluate",
    "field",
    "fit",
    "forward",
    "jit",
    "leaves",
    "map_leaves",
    "mlp",
    "ops",
    "predict",
    "record",
    "require",
    "sequential",
    "trace",
    "train_epoch",
    "train_step",
    "with_leaves",
]
