"""Neural networks in plain NumPy, in which shape mistakes cannot hide."""

from typednn import datasets, ops
from typednn.core.annotations import Array, Bool, Dim, Float, Int
from typednn.core.checked import checked
from typednn.core.errors import ShapeError, TraceError
from typednn.core.record import field, record
from typednn.core.switch import checks
from typednn.core.tree import leaves, map_leaves, with_leaves
from typednn.engines.jit import jit
from typednn.inspect.gradients import check_gradients
from typednn.inspect.summary import summary
from typednn.inspect.trace import trace
from typednn.layers.activations import GELU, LeakyReLU, ReLU, Sigmoid, SiLU, Softplus, Tanh
from typednn.layers.attention import MultiHeadAttention, transformer_block
from typednn.layers.context import Context
from typednn.layers.convolution import Conv1d, Conv2d, ConvTranspose2d
from typednn.layers.directions import Bidirectional, LastStep
from typednn.layers.dropout import Dropout
from typednn.layers.embedding import Embedding, PositionEmbedding
from typednn.layers.linear import Linear, LinearWithoutBias
from typednn.layers.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from typednn.layers.pooling import AvgPool2d, GlobalAvgPool, MaxPool2d
from typednn.layers.protocol import Layer, backward, forward, output_mask
from typednn.layers.recurrent import GRU, LSTM
from typednn.layers.reshaping import Flatten, Reshape
from typednn.layers.sequential import Sequential, mlp, sequential
from typednn.layers.softmax import Softmax
from typednn.layers.structure import Concat, Frozen, Residual, concat
from typednn.losses.binary import BinaryCrossEntropy
from typednn.losses.cross_entropy import CrossEntropy
from typednn.losses.protocol import Loss
from typednn.losses.regression import MAE, MSE, Huber
from typednn.ops.require import require
from typednn.optimizers.adam import Adam, AdamW
from typednn.optimizers.adaptive import Adagrad, RMSProp
from typednn.optimizers.lion import Lion
from typednn.optimizers.muon import Muon
from typednn.optimizers.protocol import Optimizer, Step
from typednn.optimizers.schedules import CosineDecay, ExponentialDecay, OneCycle, StepDecay, Warmup
from typednn.optimizers.sgd import SGD
from typednn.optimizers.wrappers import Accumulate, ClipByGlobalNorm
from typednn.training.checkpoint import load, save
from typednn.training.epoch import train_epoch
from typednn.training.errors import DivergedError, Interrupted
from typednn.training.evaluate import evaluate, predict
from typednn.training.fit import fit
from typednn.training.state import TrainState, apply_gradients
from typednn.training.step import train_step

__version__ = "0.1.0"

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "MAE",
    "MSE",
    "SGD",
    "Accumulate",
    "Adagrad",
    "Adam",
    "AdamW",
    "Array",
    "AvgPool2d",
    "BatchNorm",
    "Bidirectional",
    "BinaryCrossEntropy",
    "Bool",
    "ClipByGlobalNorm",
    "Concat",
    "Context",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "CosineDecay",
    "CrossEntropy",
    "Dim",
    "DivergedError",
    "Dropout",
    "Embedding",
    "ExponentialDecay",
    "Flatten",
    "Float",
    "Frozen",
    "GlobalAvgPool",
    "GroupNorm",
    "Huber",
    "Int",
    "Interrupted",
    "LastStep",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LinearWithoutBias",
    "Lion",
    "Loss",
    "MaxPool2d",
    "MultiHeadAttention",
    "Muon",
    "OneCycle",
    "Optimizer",
    "PositionEmbedding",
    "RMSNorm",
    "RMSProp",
    "ReLU",
    "Reshape",
    "Residual",
    "Sequential",
    "ShapeError",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Step",
    "StepDecay",
    "Tanh",
    "TraceError",
    "TrainState",
    "Warmup",
    "apply_gradients",
    "backward",
    "check_gradients",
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
    "load",
    "map_leaves",
    "mlp",
    "ops",
    "output_mask",
    "predict",
    "record",
    "require",
    "save",
    "sequential",
    "summary",
    "trace",
    "train_epoch",
    "train_step",
    "transformer_block",
    "with_leaves",
]
