"""ResNet-18 (He et al., 2016), with the published ImageNet weights of timm/resnet18.a1_in1k.

    python examples/resnet18.py [photo.jpg] [--compare]

The first run downloads the weights (Wightman, Touvron and Jégou; Apache-2.0) from Hugging Face.
"""

import argparse

import numpy as np

import typednn as tn
from typednn import Array

SIDE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Each block's name in the weights, and its stride.
BLOCKS = {f"layer{s}.{b}": 2 if s > 1 and b == 0 else 1 for s in (1, 2, 3, 4) for b in (0, 1)}


def published_weights() -> dict[str, Array]:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def resnet18(weights: dict[str, Array]) -> tn.Sequential[*tuple[tn.Layer, ...]]:
    """The network, from arrays with PyTorch's names and layouts."""

    def conv_norm(conv: str, norm: str, stride: int = 1) -> tn.Layer:
        kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0)  # from "out in kh kw"
        fields = "weight", "bias", "running_mean", "running_var"
        return tn.sequential(
            tn.Conv2d(kernel, stride=stride, padding=len(kernel) // 2),
            tn.BatchNorm(*(weights[f"{norm}.{field}"] for field in fields)),
        )

    def block(name: str, stride: int) -> tn.Layer:
        body = tn.sequential(
            conv_norm(f"{name}.conv1", f"{name}.bn1", stride),
            tn.ReLU(),
            conv_norm(f"{name}.conv2", f"{name}.bn2"),
        )
        shortcut = None
        if stride > 1:
            shortcut = conv_norm(f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return tn.sequential(tn.Residual(body, shortcut), tn.ReLU())

    return tn.sequential(
        conv_norm("conv1", "bn1", stride=2),
        tn.ReLU(),
        tn.MaxPool2d(3, stride=2, padding=1),
        *(block(name, stride) for name, stride in BLOCKS.items()),
        tn.GlobalAvgPool(),
        tn.Linear(weights["fc.weight"].T, weights["fc.bias"][None]),
    )


def pytorch_logits(weights: dict[str, Array], images: Array) -> Array:
    import torch
    from torch.nn import functional

    def conv_norm(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        kernel = torch.tensor(weights[f"{conv}.weight"])
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        fields = "running_mean", "running_var", "weight", "bias"
        mean, variance, gain, bias = (torch.tensor(weights[f"{norm}.{f}"]) for f in fields)
        return functional.batch_norm(x, mean, variance, gain, bias)

    x = torch.tensor(images).permute(0, 3, 1, 2)
    x = functional.max_pool2d(conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name, stride in BLOCKS.items():
        y = conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        if stride > 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = (x + conv_norm(y, f"{name}.conv2", f"{name}.bn2")).relu()
    head = torch.tensor(weights["fc.weight"]), torch.tensor(weights["fc.bias"])
    return functional.linear(x.mean((2, 3)), *head).numpy()


def load_image(path: str | None) -> Array:
    """The middle of a photo, scaled as the network was trained to see it; without one, noise."""
    if path is None:
        pixels = np.random.default_rng(0).random((SIDE, SIDE, 3))
    else:
        from PIL import Image, ImageOps

        with Image.open(path) as photo:
            upright = ImageOps.exif_transpose(photo).convert("RGB")
            pixels = np.asarray(ImageOps.fit(upright, (SIDE, SIDE), bleed=0.025)) / 255
    return ((pixels - MEAN) / STD).astype(np.float32)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", nargs="?")
    parser.add_argument("--compare", action="store_true", help="with the logits of PyTorch")
    options = parser.parse_args(arguments)

    images, weights = load_image(options.photo)[None], published_weights()
    logits = tn.predict(resnet18(weights), images)
    probabilities = tn.predict(tn.Softmax(), logits)[0]
    for label in np.argsort(-probabilities)[:5]:
        print(f"ImageNet class {label}: {probabilities[label]:.1%}")
    if options.compare:
        difference = np.abs(logits - pytorch_logits(weights, images)).max()
        print(f"the logits differ from PyTorch's by at most {difference:.1e}")


if __name__ == "__main__":
    main()
