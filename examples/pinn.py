"""A physics-informed network (Raissi, Perdikaris and Karniadakis, 2019).

    python examples/pinn.py

It solves u'' = -pi^2 sin(pi x) with u(-1) = u(1) = 0 from the equation alone, to find sin(pi x).
"""

import numpy as np

import typednn as tn

ENDS = np.array([[-1], [1]], np.float32)


def loss_of(model, x, source, ctx):
    # Each output depends on one point, so the gradient of their sum holds each one's slope.
    slope = tn.grad(lambda x: model(x, ctx).sum())
    curvature = tn.grad(lambda x: slope(x).sum())
    return ((curvature(x) - source) ** 2).mean() + 10 * (model(ENDS, ctx) ** 2).mean()


def step(state, x, source):
    loss, grads = tn.value_and_grad(loss_of)(state.model, x, source, state.context())
    return tn.apply_gradients(state, grads), loss


def main() -> float:
    x = np.random.default_rng(0).uniform(-1, 1, (256 * 50, 1)).astype(np.float32)
    model = tn.mlp([1, 64, 64, 64, 1], activation=tn.Tanh(), rng=0)
    state = tn.TrainState.init(model, tn.MSE(), tn.Adam(tn.CosineDecay(3e-3, 3000)))
    state, _ = tn.fit(
        state, x, -(np.pi**2) * np.sin(np.pi * x), epochs=60, batch_size=256, step=step
    )
    error = float(np.abs(tn.predict(state.model, x) - np.sin(np.pi * x)).max())
    print(f"largest error: {error:.5f}")
    return error


if __name__ == "__main__":
    main()
