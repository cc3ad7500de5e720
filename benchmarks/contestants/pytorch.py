import itertools

import torch
from torch import nn
from torch.nn import functional

from benchmarks.cases import RESNET_WIDTHS
from benchmarks.contestants import Problem


def _filled(module: nn.Module, weights, names=("weight", "bias")) -> nn.Module:
    """Take the next weights for these fields, turned into PyTorch's layout."""
    for name in names:
        ours, target = torch.tensor(next(weights)), getattr(module, name)
        if ours.ndim == 4:
            ours = ours.permute(3, 2, 0, 1)
        elif target.ndim == 2 and not isinstance(module, nn.Embedding):
            ours = ours.T
        target.data.copy_(ours.reshape(target.shape))
    return module


class Block(nn.Module):
    def __init__(self, width, heads, hidden, weights):
        super().__init__()
        self.heads, self.norm = heads, _filled(nn.LayerNorm(width), weights)
        self.inward, self.outward = nn.Linear(width, 3 * width), nn.Linear(width, width)
        for name in ("weight", "bias"):
            _filled(self.inward, weights, [name])
            _filled(self.outward, weights, [name])
        self.feed_forward = nn.Sequential(
            _filled(nn.LayerNorm(width), weights),
            _filled(nn.Linear(width, hidden), weights),
            nn.GELU(),
            _filled(nn.Linear(hidden, width), weights),
        )

    def forward(self, x):
        parts = self.inward(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.outward(
            functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)
        )
        return x + self.feed_forward(x)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def _normed(inputs, outputs, size, stride, weights):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    _filled(convolution, weights, ["weight"])
    norm = _filled(
        nn.BatchNorm2d(outputs), weights, ["weight", "bias", "running_mean", "running_var"]
    )
    return nn.utils.fuse_conv_bn_eval(convolution.eval(), norm.eval())


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, weights):
        super().__init__()
        stride = outputs // inputs
        first, second = (
            _normed(inputs, outputs, 3, stride, weights),
            _normed(outputs, outputs, 3, 1, weights),
        )
        self.main = nn.Sequential(first, nn.ReLU(True), second)
        self.shortcut = (
            _normed(inputs, outputs, 1, stride, weights) if stride > 1 else nn.Identity()
        )

    def forward(self, x):
        return (self.main(x) + self.shortcut(x)).relu_()


def build(problem: Problem) -> nn.Module:
    kind, sizes, weights = problem.case.kind, problem.case.sizes, iter(problem.weights)

    def linear(inputs, outputs):
        return _filled(nn.Linear(inputs, outputs), weights)

    layers = []
    if kind == "mlp":
        for inputs, outputs in itertools.pairwise(sizes):
            layers += [linear(inputs, outputs), nn.ReLU(True)]
        return nn.Sequential(*layers[:-1])
    if kind == "transformer":
        _, vocabulary, width, heads, hidden = sizes
        layers = [_filled(nn.Embedding(vocabulary, width), weights, ["weight"])]
        layers += [Block(width, heads, hidden, weights) for _ in range(2)]
        return nn.Sequential(*layers, linear(width, vocabulary))
    if kind == "lstm":
        names = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]
        recurrent = _filled(nn.LSTM(sizes[1], sizes[2], batch_first=True), weights, names)
        return nn.Sequential(recurrent, Apply(lambda result: result[0][:, -1]), linear(*sizes[2:]))
    if kind == "cnn":
        side, first, second, classes = sizes
        for inputs, outputs in ((1, first), (first, second)):
            convolution = _filled(nn.Conv2d(inputs, outputs, 3, padding=1), weights)
            layers += [convolution, nn.ReLU(True), nn.MaxPool2d(2)]
        flatten = Apply(lambda x: x.permute(0, 2, 3, 1).flatten(1))
        layers += [flatten, linear((side // 4) ** 2 * second, classes)]
    else:
        layers = [_normed(3, 64, 7, 2, weights), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
        layers += [
            BasicBlock(inputs, outputs, weights)
            for inputs, outputs in itertools.pairwise(RESNET_WIDTHS)
        ]
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear(512, 1000)]
    channels_first = Apply(lambda x: x.permute(0, 3, 1, 2))  # a view, so memory stays channels-last
    return nn.Sequential(channels_first, *layers).to(memory_format=torch.channels_last)


def eager(problem: Problem, prepare=lambda function: function):
    model, batches = (
        build(problem),
        list(zip(torch.from_numpy(problem.x), torch.from_numpy(problem.y))),
    )
    if problem.case.optimizer == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), problem.case.rate)
    else:
        optimizer = torch.optim.Adam(model.parameters(), problem.case.rate, fused=True)

    @prepare
    def loss_of(x, y):
        logits = model(x)
        return (
            functional.cross_entropy(logits, y)
            if y.ndim == 1
            else functional.cross_entropy(logits.flatten(0, 1), y.flatten())
        )

    def run():
        losses = []
        for x, y in batches:
            optimizer.zero_grad()
            loss = loss_of(x, y)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return losses

    return run


def compiled(problem: Problem):
    return eager(problem, torch.compile)


def predict(problem: Problem, prepare=lambda model: model):
    model, x = prepare(build(problem).eval()), torch.from_numpy(problem.x[0])
    torch.set_grad_enabled(False)
    return lambda: model(x).numpy()


def compiled_predict(problem: Problem):
    torch._inductor.config.freezing = True
    return predict(problem, torch.compile)
