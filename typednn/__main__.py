"""`python -m typednn`: print one training step, then learn a spiral."""

import time

import numpy as np

import typednn as tn


def main() -> None:
    rng = np.random.default_rng(0)
    x, y = tn.datasets.spiral(rng=rng)
    (x_train, y_train), held_out = tn.datasets.split(x, y, 0.2, rng=rng)

    small = tn.TrainState.init(tn.mlp([2, 64, 3], rng=rng), tn.CrossEntropy(), tn.SGD(0.03))
    print("One training step of a 2-64-3 network on a batch of 32:\n")
    print(tn.trace(small, x_train[:32], y_train[:32]))

    print(f"\nTraining 2-64-64-3 on {len(x_train)} points of a three-armed spiral:\n")
    state = tn.TrainState.init(tn.mlp([2, 64, 64, 3], rng=rng), tn.CrossEntropy(), tn.SGD(0.03))
    start = time.perf_counter()
    state, history = tn.fit(state, x_train, y_train, epochs=400, batch_size=64)
    seconds = time.perf_counter() - start
    for epoch in (1, 10, 100, 200, 400):
        print(f"epoch {epoch:3}  loss {history['loss'][epoch - 1]:.4f}")
    print(f"\n{int(state.step)} steps in {seconds:.2f} s, compiling included")
    print(f"held-out accuracy: {tn.evaluate(state.model, state.loss, *held_out)['accuracy']:.4f}")


if __name__ == "__main__":
    main()
