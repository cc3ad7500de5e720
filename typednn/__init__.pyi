# The public names. `__init__.py` reads this list, and loads each module on first use.

from . import datasets as datasets, ops as ops
from .core.annotations import Array as Array, Bool as Bool, Dim as Dim, Float as Float, Int as Int
from .core.checked import checked as checked
from .core.errors import ShapeError as ShapeError, TraceError as TraceError
from .core.flow import Flow as Flow, HasFlow as HasFlow
from .core.record import field as field, record as record
from .core.switch import checks as checks
from .core.tree import leaves as leaves, map_leaves as map_leaves, with_leaves as with_leaves
from .derive.grad import grad as grad, value_and_grad as value_and_grad
from .derive.module import Module as Module, update_state as update_state
from .derive.vmap import vmap as vmap
from .engines.jit import jit as jit
from .inspect.gradients import check_gradients as check_gradients
from .inspect.summary import summary as summary
from .inspect.trace import trace as trace
from .layers.activations import (
    GELU as GELU,
    LeakyReLU as LeakyReLU,
    ReLU as ReLU,
    Sigmoid as Sigmoid,
    SiLU as SiLU,
    Softplus as Softplus,
    Tanh as Tanh,
)
from .layers.attention import (
    MultiHeadAttention as MultiHeadAttention,
    transformer_block as transformer_block,
)
from .layers.calls import HasOutputMask as HasOutputMask, output_mask as output_mask
from .layers.context import Context as Context
from .layers.convolution import (
    Conv1d as Conv1d,
    Conv2d as Conv2d,
    ConvTranspose2d as ConvTranspose2d,
)
from .layers.directions import Bidirectional as Bidirectional, LastStep as LastStep
from .layers.dropout import Dropout as Dropout
from .layers.embedding import Embedding as Embedding, PositionEmbedding as PositionEmbedding
from .layers.linear import Linear as Linear, LinearWithoutBias as LinearWithoutBias
from .layers.normalization import (
    BatchNorm as BatchNorm,
    GroupNorm as GroupNorm,
    LayerNorm as LayerNorm,
    RMSNorm as RMSNorm,
)
from .layers.pooling import (
    AvgPool2d as AvgPool2d,
    GlobalAvgPool as GlobalAvgPool,
    MaxPool2d as MaxPool2d,
)
from .layers.protocol import (
    HasMinBatchSize as HasMinBatchSize,
    Layer as Layer,
    backward as backward,
    forward as forward,
)
from .layers.recurrent import GRU as GRU, LSTM as LSTM
from .layers.reshaping import Flatten as Flatten, Reshape as Reshape
from .layers.sequential import Sequential as Sequential, mlp as mlp, sequential as sequential
from .layers.softmax import Softmax as Softmax
from .layers.structure import (
    Concat as Concat,
    Frozen as Frozen,
    Residual as Residual,
    concat as concat,
)
from .losses.binary import BinaryCrossEntropy as BinaryCrossEntropy
from .losses.cross_entropy import CrossEntropy as CrossEntropy
from .losses.protocol import (
    HasAccuracy as HasAccuracy,
    HasTotalWeight as HasTotalWeight,
    Loss as Loss,
)
from .losses.regression import MAE as MAE, MSE as MSE, Huber as Huber
from .ops.gradient import stop_gradient as stop_gradient
from .ops.require import require as require
from .optimizers.adam import Adam as Adam, AdamW as AdamW
from .optimizers.adaptive import Adagrad as Adagrad, RMSProp as RMSProp
from .optimizers.lion import Lion as Lion
from .optimizers.muon import Muon as Muon
from .optimizers.protocol import Optimizer as Optimizer, Step as Step
from .optimizers.schedules import (
    CosineDecay as CosineDecay,
    ExponentialDecay as ExponentialDecay,
    OneCycle as OneCycle,
    StepDecay as StepDecay,
    Warmup as Warmup,
)
from .optimizers.sgd import SGD as SGD
from .optimizers.wrappers import Accumulate as Accumulate, ClipByGlobalNorm as ClipByGlobalNorm
from .training.checkpoint import load as load, save as save
from .training.epoch import train_epoch as train_epoch
from .training.errors import DivergedError as DivergedError, Interrupted as Interrupted
from .training.evaluate import evaluate as evaluate, predict as predict
from .training.fit import fit as fit
from .training.state import TrainState as TrainState, apply_gradients as apply_gradients
from .training.step import train_step as train_step

__version__: str
