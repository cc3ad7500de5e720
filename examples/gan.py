"""A Wasserstein GAN with a gradient penalty (Gulrajani and others, 2017).

    python examples/gan.py

Its generator learns to turn noise into points on a circle.
"""

import numpy as np

import typednn as tn

BATCH, NOISE = 128, 4


def critic_loss(critic, real, fake, ctx):
    between = real + ctx.child("mix").uniform((len(real), 1)) * (fake - real)
    slopes = tn.grad(lambda x: critic(x, ctx).sum())(between)
    penalty = ((np.linalg.norm(slopes, axis=-1) - 1) ** 2).mean()
    return critic(fake, ctx).mean() - critic(real, ctx).mean() + 0.1 * penalty


def draw(generator, ctx):
    return generator(ctx.child("noise").normal((BATCH, NOISE)), ctx)


@tn.jit
def step(generator, critic, batches):
    """The critic learns from each of the batches, and then the generator from the critic."""
    for real in batches:
        ctx = critic.context()
        grads = tn.grad(critic_loss)(critic.model, real, draw(generator.model, ctx), ctx)
        critic = tn.apply_gradients(critic, grads)
    ctx = generator.context()
    grads = tn.grad(lambda model: -critic.model(draw(model, ctx), ctx).mean())(generator.model)
    return tn.apply_gradients(generator, grads), critic


def main() -> np.ndarray:
    rng = np.random.default_rng(0)
    adam = tn.Adam(tn.CosineDecay(1e-3, 3000), betas=(0.5, 0.9))
    generator = tn.TrainState.init(tn.mlp([NOISE, 64, 64, 2], rng=rng), tn.MSE(), adam, seed=1)
    adam = tn.Adam(1e-3, betas=(0.5, 0.9))
    critic = tn.TrainState.init(tn.mlp([2, 64, 64, 1], rng=rng), tn.MSE(), adam, seed=2)
    for _ in range(3000):
        angles = rng.uniform(0, 2 * np.pi, (3, BATCH)).astype(np.float32)
        generator, critic = step(generator, critic, np.stack([np.cos(angles), np.sin(angles)], -1))
    points = tn.predict(generator.model, rng.normal(size=(2000, NOISE)))
    radii = np.linalg.norm(points, axis=-1)
    print(f"radius: {radii.mean():.2f} ± {radii.std():.2f}")
    return points


if __name__ == "__main__":
    main()
