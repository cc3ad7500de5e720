"""Each layer as PyTorch computes it: a function of (layer, parameters by path, input)."""

import torch
from torch import nn
from torch.nn import functional as F

import typednn as tn


def apply(layer, p, x):
    return REFERENCES[type(layer)](layer, p, x)


def inside(p, prefix):
    return {path.removeprefix(prefix): v for path, v in p.items() if path.startswith(prefix)}


def channels_first(function):
    return lambda layer, p, x: function(layer, p, x.movedim(-1, 1)).movedim(1, -1)


def linear(layer, p, x):
    return F.linear(x, p["weight"].T, p["bias"][0] if "bias" in p else None)


@channels_first
def convolution(layer, p, x):
    weight = p["weight"].movedim((-1, -2), (0, 1))
    options = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")}
    if isinstance(layer, tn.ConvTranspose2d):
        options["output_padding"] = layer.output_padding
        return F.conv_transpose2d(x, weight, p.get("bias"), **options)
    if layer.padding == "causal":
        x, options["padding"] = F.pad(x, ((weight.shape[-1] - 1) * layer.dilation, 0)), 0
    return (F.conv1d if x.ndim == 3 else F.conv2d)(x, weight, p.get("bias"), **options)


@channels_first
def batch_norm(layer, p, x):
    state = p["running_mean"], p["running_var"]
    training = p["weight"].requires_grad  # unless it is frozen
    return F.batch_norm(x, *state, p["weight"], p.get("bias"), training, layer.momentum, layer.eps)


def with_parameters(module, p, names, *inputs, **options):
    given = {theirs: p[ours].t() for ours, theirs in names.items() if ours in p}
    return torch.func.functional_call(module, given, inputs, options)[0]


def attention(layer, p, x):
    _, time, dim = x.shape
    module = nn.MultiheadAttention(dim, layer.heads, bias="input_bias" in p, batch_first=True)
    names = {
        "input_weight": "in_proj_weight",
        "input_bias": "in_proj_bias",
        "output_weight": "out_proj.weight",
        "output_bias": "out_proj.bias",
    }
    later = torch.ones(time, time, dtype=torch.bool).triu(1) if layer.causal else None
    return with_parameters(module, p, names, x, x, x, attn_mask=later)


def recurrent(layer, p, x):
    names = {
        f"{side}_{kind}": f"{kind}_{side[0]}h_l0"
        for side in ("input", "hidden")
        for kind in ("weight", "bias")
    }
    both = isinstance(layer, tn.Bidirectional)
    if both:
        names = {
            f"{field}.{ours}": theirs + suffix
            for field, suffix in (("forwards", ""), ("backwards", "_reverse"))
            for ours, theirs in names.items()
        }
        layer = layer.forwards
    module = getattr(nn, type(layer).__name__)(
        x.shape[-1],
        len(layer.hidden_weight),
        bias=layer.input_bias is not None,
        batch_first=True,
        bidirectional=both,
    )
    return with_parameters(module, p, names, x)


def last_step(layer, p, x):
    ahead, behind = x.chunk(2, -1)
    return torch.cat([ahead[:, -1], behind[:, 0]], -1) if layer.bidirectional else x[:, -1]


def chain(layer, p, x):
    for index, inner in enumerate(layer.layers):
        x = apply(inner, inside(p, f"layers[{index}]."), x)
    return x


def residual(layer, p, x):
    other = x if layer.shortcut is None else apply(layer.shortcut, inside(p, "shortcut."), x)
    return apply(layer.layer, inside(p, "layer."), x) + other


def side_by_side(layer, p, x):
    branches = enumerate(layer.branches)
    return torch.cat([apply(b, inside(p, f"branches[{i}]."), x) for i, b in branches], -1)


REFERENCES = {
    tn.Linear: linear,
    tn.LinearWithoutBias: linear,
    tn.Embedding: lambda layer, p, x: F.embedding(x.long(), p["weight"]),
    tn.PositionEmbedding: lambda layer, p, x: (
        x + F.embedding(torch.arange(x.shape[1]), p["weight"])
    ),
    tn.Conv1d: convolution,
    tn.Conv2d: convolution,
    tn.ConvTranspose2d: convolution,
    tn.MultiHeadAttention: attention,
    tn.LSTM: recurrent,
    tn.GRU: recurrent,
    tn.Bidirectional: recurrent,
    tn.BatchNorm: batch_norm,
    tn.LayerNorm: lambda layer, p, x: F.layer_norm(
        x, x.shape[-1:], p["weight"], p.get("bias"), layer.eps
    ),
    tn.RMSNorm: lambda layer, p, x: F.rms_norm(x, x.shape[-1:], p["weight"], layer.eps),
    tn.GroupNorm: channels_first(
        lambda layer, p, x: F.group_norm(x, layer.groups, p["weight"], p["bias"], layer.eps)
    ),
    tn.ReLU: lambda layer, p, x: F.relu(x),
    tn.LeakyReLU: lambda layer, p, x: F.leaky_relu(x, layer.negative_slope),
    tn.GELU: lambda layer, p, x: F.gelu(x, approximate=layer.approximate),
    tn.Tanh: lambda layer, p, x: x.tanh(),
    tn.Sigmoid: lambda layer, p, x: x.sigmoid(),
    tn.Softmax: lambda layer, p, x: x.softmax(-1),
    tn.Dropout: lambda layer, p, x: F.dropout(x, layer.rate),
    tn.Flatten: lambda layer, p, x: x.flatten(1),
    tn.Reshape: lambda layer, p, x: x.reshape(len(x), *layer.shape),
    tn.MaxPool2d: channels_first(
        lambda layer, p, x: F.max_pool2d(x, layer.size, layer.stride, layer.padding, layer.dilation)
    ),
    tn.AvgPool2d: channels_first(
        lambda layer, p, x: F.avg_pool2d(
            x, layer.size, layer.stride, layer.padding, count_include_pad=layer.count_include_pad
        )
    ),
    tn.GlobalAvgPool: lambda layer, p, x: x.flatten(1, -2).mean(1),
    tn.LastStep: last_step,
    tn.Sequential: chain,
    tn.Residual: residual,
    tn.Concat: side_by_side,
    tn.Frozen: lambda layer, p, x: apply(layer.layer, inside(p, "layer."), x),
}
