"""A variational autoencoder (Kingma and Welling, 2014), as a layer and a loss of your own.

    python examples/vae.py

It learns pictures of a round blob, whose two coordinates are all there is to know about them.
"""

import argparse
from typing import Any

import numpy as np

import typednn as tn
from typednn import Array, Float

SIDE = 10
Network = tn.Sequential[*tuple[tn.Layer, ...]]


@tn.record
class Encoding:
    """The model's output, and also the form of its gradient."""

    logits: Float[Array, "batch pixels"]
    mean: Float[Array, "batch latent"]
    log_variance: Float[Array, "batch latent"]


@tn.record
class VAECache:
    encoder: Any
    decoder: Any
    noise: Float[Array, "batch latent"]  # already scaled by the standard deviation


@tn.record
class VAE:
    encoder: Network
    decoder: Network

    @tn.checked
    def forward(
        self, x: Float[Array, "batch pixels"], ctx: tn.Context
    ) -> tuple[Encoding, VAECache]:
        code, encoder_cache = self.encoder.forward(x, ctx.child("encoder"))
        mean, log_variance = np.split(code, 2, axis=-1)
        draws = ctx.normal(mean.shape, mean.dtype) if ctx.training else 0
        noise = np.exp(log_variance / 2) * draws
        logits, decoder_cache = self.decoder.forward(mean + noise, ctx.child("decoder"))
        return Encoding(logits, mean, log_variance), VAECache(encoder_cache, decoder_cache, noise)

    @tn.checked
    def backward(
        self, cache: VAECache, grad: Encoding
    ) -> tuple[Float[Array, "batch pixels"], "VAE"]:
        grad_z, decoder = self.decoder.backward(cache.decoder, grad.logits)
        parts = grad.mean + grad_z, grad.log_variance + grad_z * cache.noise / 2
        grad_x, encoder = self.encoder.backward(cache.encoder, np.concatenate(parts, axis=-1))
        return grad_x, VAE(encoder, decoder)


@tn.record
class BoundCache:
    output: Encoding
    pixels: Any  # the cache of the loss on the pixels
    share: Float[Array, "batch 1"]  # of each sample in the mean
    total_weight: Float[Array, ""]


@tn.record
class NegativeELBO:
    """For each picture: the cost of its pixels, plus that of its code under a standard normal."""

    @tn.checked
    def forward(
        self, output: Encoding, x: Float[Array, "batch pixels"], weight: Array | None = None
    ) -> tuple[Float[Array, ""], BoundCache]:
        per_pixel, pixels = tn.BinaryCrossEntropy().forward(output.logits, x, weight)
        counts = (
            np.ones(len(x), per_pixel.dtype) if weight is None else weight.astype(per_pixel.dtype)
        )
        share = counts[:, None] / np.maximum(pixels.total_weight, 1e-30)
        divergence = (output.mean**2 + np.expm1(output.log_variance) - output.log_variance) / 2
        loss = per_pixel * x.shape[1] + (share * divergence).sum()
        return loss, BoundCache(output, pixels, share, pixels.total_weight)

    @tn.checked
    def backward(self, cache: BoundCache) -> Encoding:
        output = cache.output
        return Encoding(
            tn.BinaryCrossEntropy().backward(cache.pixels) * output.logits.shape[1],
            cache.share * output.mean,
            cache.share * np.expm1(output.log_variance) / 2,
        )


def blobs(count: int, rng: np.random.Generator) -> Float[Array, "count pixels"]:
    centres = rng.uniform(2, SIDE - 3, (count, 1, 2))
    pixels = np.indices((SIDE, SIDE)).reshape(2, -1).T
    return (np.linalg.norm(pixels - centres, axis=-1) < 2.2).astype(np.float32)


def show(pictures: Float[Array, "count pixels"]) -> None:
    shades = np.array(list(" .:+#"))[np.rint(4 * pictures).astype(int)].reshape(-1, SIDE, SIDE)
    for row in shades.swapaxes(0, 1):
        print("|".join(map("".join, row)))


def main(arguments: list[str] | None = None) -> dict[str, list[float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=40)
    epochs, rng = parser.parse_args(arguments).epochs, np.random.default_rng(0)
    x, held_out = blobs(2048, rng), blobs(256, rng)

    model = VAE(tn.mlp([SIDE**2, 64, 2 * 2], rng=rng), tn.mlp([2, 64, SIDE**2], rng=rng))
    tn.check_gradients(model, x[:4])
    tn.check_gradients(NegativeELBO(), tn.predict(model, x[:4]), targets=x[:4])

    state = tn.TrainState.init(model, NegativeELBO(), tn.Adam(3e-3))
    state, history = tn.fit(state, x, x, epochs=epochs, validation=(held_out, held_out))
    print(f"loss: {history['loss'][0]:.1f} nats at first, {history['loss'][-1]:.1f} at last")

    print("pictures decoded from random codes:")
    show(tn.predict(tn.sequential(state.model.decoder, tn.Sigmoid()), rng.normal(size=(6, 2))))
    return history


if __name__ == "__main__":
    main()
