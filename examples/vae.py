"""A variational autoencoder (Kingma and Welling, 2014), as a module and a loss of your own.

    python examples/vae.py

It learns pictures of a round blob, whose two coordinates are all there is to know about them.
"""

import argparse

import numpy as np

import typednn as tn
from typednn import Array, Float

SIDE = 10
Network = tn.Sequential[*tuple[tn.Layer, ...]]


@tn.record
class Encoding:
    logits: Float[Array, "batch pixels"]
    mean: Float[Array, "batch latent"]
    log_variance: Float[Array, "batch latent"]


@tn.record
class VAE(tn.Module):
    encoder: Network
    decoder: Network

    def __call__(self, x: Float[Array, "batch pixels"], ctx: tn.Context) -> Encoding:
        mean, log_variance = np.split(self.encoder(x, ctx), 2, axis=-1)
        draws = ctx.normal(mean.shape, mean.dtype) if ctx.training else 0
        logits = self.decoder(mean + np.exp(log_variance / 2) * draws, ctx)
        return Encoding(logits, mean, log_variance)


def negative_elbo(output: Encoding, x: Float[Array, "batch pixels"]) -> Float[Array, "batch"]:
    """For each picture: the cost of its pixels, plus that of its code under a standard normal."""
    pixels = np.logaddexp(0, output.logits) - x * output.logits
    code = (output.mean**2 + np.expm1(output.log_variance) - output.log_variance) / 2
    return pixels.sum(axis=-1) + code.sum(axis=-1)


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
    state = tn.TrainState.init(model, negative_elbo, tn.Adam(3e-3))
    state, history = tn.fit(state, x, x, epochs=epochs, validation=(held_out, held_out))
    print(f"loss: {history['loss'][0]:.1f} nats at first, {history['loss'][-1]:.1f} at last")

    print("pictures decoded from random codes:")
    show(tn.predict(tn.sequential(state.model.decoder, tn.Sigmoid()), rng.normal(size=(6, 2))))
    return history


if __name__ == "__main__":
    main()
