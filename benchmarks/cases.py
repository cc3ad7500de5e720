"""The models that are timed."""

from dataclasses import dataclass, replace

import numpy as np

RESNET_WIDTHS = (64, 64, 64, 128, 128, 256, 256, 512, 512)


@dataclass(frozen=True)
class Case:
    """`sizes` are, by `kind`:

    - mlp: the widths;
    - cnn: image side, channels, channels, classes;
    - transformer: tokens, vocabulary, width, heads, hidden width;
    - lstm: time steps, inputs, hidden width, classes;
    - resnet: image side.
    """

    name: str
    kind: str
    batch: int
    sizes: tuple[int, ...]
    steps: int  # batches in one timed pass
    target: float = 1.0  # times the fastest peer
    optimizer: str = "adam"
    rate: float = 1e-3

    def __str__(self) -> str:
        return f"{self.kind} {'-'.join(map(str, self.sizes))}, batch {self.batch}"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng, rows, sizes = np.random.default_rng(0), (self.steps, self.batch), self.sizes
        if self.kind == "transformer":
            x, y = rng.integers(sizes[1], size=(2, *rows, sizes[0]))
            return x, y
        shape = {
            "mlp": sizes[:1],
            "cnn": (sizes[0], sizes[0], 1),
            "lstm": sizes[:2],
            "resnet": (sizes[0], sizes[0], 3),
        }[self.kind]
        return rng.standard_normal(rows + shape, np.float32), rng.integers(sizes[-1], size=rows)

    def nearby(self, rng: np.random.Generator) -> "Case":
        """The same kind of model with each size odd, and up to a fifth away."""

        def odd(size: int) -> int:
            return size if size < 8 else int(size * rng.uniform(0.8, 1.2)) | 1

        sizes = [odd(size) for size in self.sizes]
        if self.kind == "transformer":  # heads must divide the width
            sizes[2] = odd(self.sizes[2] // sizes[3]) * sizes[3]
        target = max(1.0, 0.85 * self.target)
        return replace(self, batch=odd(self.batch), sizes=tuple(sizes), target=target)


TRAINING = [
    Case("reference", "mlp", 32, (2, 64, 3), 4096, 5, "sgd", 0.03),
    Case("tabular", "mlp", 64, (30, 64, 64, 2), 1024, 2.2),
    Case("medium", "mlp", 128, (784, 256, 128, 10), 64, 1.35),
    # At a higher rate the loss spikes, and scikit-learn reports a clipped one.
    Case("large", "mlp", 512, (1024, 1024, 1024, 10), 8, 1.1, rate=1e-4),
    Case("cnn", "cnn", 64, (28, 16, 32, 10), 20, 4),
    Case("transformer", "transformer", 16, (64, 65, 64, 4, 256), 20, 2.3),
    Case("lstm", "lstm", 32, (32, 16, 64, 10), 64, 2.5),
]

# Far larger than those, and never slower than the peers.
LARGE = [
    Case("wide", "mlp", 1000, (2000, 2100, 1900, 10), 2, rate=1e-5),
    Case("tall", "mlp", 8192, (512, 512, 512, 10), 2, rate=1e-4),
    Case("thin", "mlp", 32, (4096, 4096, 10), 4, rate=1e-5),
    Case("cnn", "cnn", 32, (64, 64, 128, 10), 2, rate=1e-5),
    Case("transformer", "transformer", 8, (256, 5000, 384, 6, 1536), 2, rate=1e-4),
    Case("lstm", "lstm", 64, (50, 256, 512, 10), 2, rate=1e-4),
]

PREDICTION = [
    *(replace(case, batch=1, steps=1, target=2) for case in TRAINING[:2]),
    *(
        replace(case, batch=batch, steps=1, target=1)
        for case, batch in zip(TRAINING, (65536, 16384, 4096, 2048, 512, 128, 1024))
    ),
    Case("resnet", "resnet", 1, (224,), 1),
    Case("resnet", "resnet", 8, (224,), 1),
]
