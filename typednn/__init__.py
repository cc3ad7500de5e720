"""Neural networks in plain NumPy, in which shape mistakes cannot hide."""

import importlib
import typing

__version__ = "0.1.0"

# Each module loads when one of its names is first used, so a program waits only for what it needs.
_EXPORTS = {
    "core.annotations": "Array Bool Dim Float Int",
    "core.checked": "checked",
    "core.errors": "ShapeError TraceError",
    "core.record": "field record",
    "core.switch": "checks",
    "core.tree": "leaves map_leaves with_leaves",
    "engines.jit": "jit",
    "inspect.gradients": "check_gradients",
    "inspect.summary": "summary",
    "inspect.trace": "trace",
    "layers.activations": "GELU LeakyReLU ReLU Sigmoid SiLU Softplus Tanh",
    "layers.attention": "MultiHeadAttention transformer_block",
    "layers.context": "Context",
    "layers.convolution": "Conv1d Conv2d ConvTranspose2d",
    "layers.directions": "Bidirectional LastStep",
    "layers.dropout": "Dropout",
    "layers.embedding": "Embedding PositionEmbedding",
    "layers.linear": "Linear LinearWithoutBias",
    "layers.normalization": "BatchNorm GroupNorm LayerNorm RMSNorm",
    "layers.pooling": "AvgPool2d GlobalAvgPool MaxPool2d",
    "layers.protocol": "Layer backward forward output_mask",
    "layers.recurrent": "GRU LSTM",
    "layers.reshaping": "Flatten Reshape",
    "layers.sequential": "Sequential mlp sequential",
    "layers.softmax": "Softmax",
    "layers.structure": "Concat Frozen Residual concat",
    "losses.binary": "BinaryCrossEntropy",
    "losses.cross_entropy": "CrossEntropy",
    "losses.protocol": "Loss",
    "losses.regression": "MAE MSE Huber",
    "ops.require": "require",
    "optimizers.adam": "Adam AdamW",
    "optimizers.adaptive": "Adagrad RMSProp",
    "optimizers.lion": "Lion",
    "optimizers.muon": "Muon",
    "optimizers.protocol": "Optimizer Step",
    "optimizers.schedules": "CosineDecay ExponentialDecay OneCycle StepDecay Warmup",
    "optimizers.sgd": "SGD",
    "optimizers.wrappers": "Accumulate ClipByGlobalNorm",
    "training.checkpoint": "load save",
    "training.epoch": "train_epoch",
    "training.errors": "DivergedError Interrupted",
    "training.evaluate": "evaluate predict",
    "training.fit": "fit",
    "training.state": "TrainState apply_gradients",
    "training.step": "train_step",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if typing.TYPE_CHECKING:
    from typednn import datasets as datasets, ops as ops
    from typednn.core.annotations import (
        Array as Array,
        Bool as Bool,
        Dim as Dim,
        Float as Float,
        Int as Int,
    )
    from typednn.core.checked import checked as checked
    from typednn.core.errors import ShapeError as ShapeError, TraceError as TraceError
    from typednn.core.record import field as field, record as record
    from typednn.core.switch import checks as checks
    from typednn.core.tree import (
        leaves as leaves,
        map_leaves as map_leaves,
        with_leaves as with_leaves,
    )
    from typednn.engines.jit import jit as jit
    from typednn.inspect.gradients import check_gradients as check_gradients
    from typednn.inspect.summary import summary as summary
    from typednn.inspect.trace import trace as trace
    from typednn.layers.activations import (
        GELU as GELU,
        LeakyReLU as LeakyReLU,
        ReLU as ReLU,
        Sigmoid as Sigmoid,
        SiLU as SiLU,
        Softplus as Softplus,
        Tanh as Tanh,
    )
    from typednn.layers.attention import (
        MultiHeadAttention as MultiHeadAttention,
        transformer_block as transformer_block,
    )
    from typednn.layers.context import Context as Context
    from typednn.layers.convolution import (
        Conv1d as Conv1d,
        Conv2d as Conv2d,
        ConvTranspose2d as ConvTranspose2d,
    )
    from typednn.layers.directions import Bidirectional as Bidirectional, LastStep as LastStep
    from typednn.layers.dropout import Dropout as Dropout
    from typednn.layers.embedding import (
        Embedding as Embedding,
        PositionEmbedding as PositionEmbedding,
    )
    from typednn.layers.linear import Linear as Linear, LinearWithoutBias as LinearWithoutBias
    from typednn.layers.normalization import (
        BatchNorm as BatchNorm,
        GroupNorm as GroupNorm,
        LayerNorm as LayerNorm,
        RMSNorm as RMSNorm,
    )
    from typednn.layers.pooling import (
        AvgPool2d as AvgPool2d,
        GlobalAvgPool as GlobalAvgPool,
        MaxPool2d as MaxPool2d,
    )
    from typednn.layers.protocol import (
        Layer as Layer,
        backward as backward,
        forward as forward,
        output_mask as output_mask,
    )
    from typednn.layers.recurrent import GRU as GRU, LSTM as LSTM
    from typednn.layers.reshaping import Flatten as Flatten, Reshape as Reshape
    from typednn.layers.sequential import (
        Sequential as Sequential,
        mlp as mlp,
        sequential as sequential,
    )
    from typednn.layers.softmax import Softmax as Softmax
    from typednn.layers.structure import (
        Concat as Concat,
        Frozen as Frozen,
        Residual as Residual,
        concat as concat,
    )
    from typednn.losses.binary import BinaryCrossEntropy as BinaryCrossEntropy
    from typednn.losses.cross_entropy import CrossEntropy as CrossEntropy
    from typednn.losses.protocol import Loss as Loss
    from typednn.losses.regression import MAE as MAE, MSE as MSE, Huber as Huber
    from typednn.ops.require import require as require
    from typednn.optimizers.adam import Adam as Adam, AdamW as AdamW
    from typednn.optimizers.adaptive import Adagrad as Adagrad, RMSProp as RMSProp
    from typednn.optimizers.lion import Lion as Lion
    from typednn.optimizers.muon import Muon as Muon
    from typednn.optimizers.protocol import Optimizer as Optimizer, Step as Step
    from typednn.optimizers.schedules import (
        CosineDecay as CosineDecay,
        ExponentialDecay as ExponentialDecay,
        OneCycle as OneCycle,
        StepDecay as StepDecay,
        Warmup as Warmup,
    )
    from typednn.optimizers.sgd import SGD as SGD
    from typednn.optimizers.wrappers import (
        Accumulate as Accumulate,
        ClipByGlobalNorm as ClipByGlobalNorm,
    )
    from typednn.training.checkpoint import load as load, save as save
    from typednn.training.epoch import train_epoch as train_epoch
    from typednn.training.errors import DivergedError as DivergedError, Interrupted as Interrupted
    from typednn.training.evaluate import evaluate as evaluate, predict as predict
    from typednn.training.fit import fit as fit
    from typednn.training.state import TrainState as TrainState, apply_gradients as apply_gradients
    from typednn.training.step import train_step as train_step
else:
    _no_fork = importlib.import_module("typednn.core.fork").no_fork
    __all__ = list(_HOMES) + ["datasets", "ops"]

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'typednn' has no attribute {name!r}")
        with _no_fork:
            module = importlib.import_module(f"typednn.{_HOMES.get(name, name)}")
        return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
