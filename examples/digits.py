"""Learn to read scikit-learn's 1,797 handwritten digits, each 8 by 8 pixels.

The images are E. Alpaydin and C. Kaynak's, from the UCI Machine Learning Repository.
Needs scikit-learn. Run it as `python examples/digits.py`.
"""

import numpy as np
from sklearn.datasets import load_digits

import typednn as tn


def train(seed: int = 0) -> float:
    """Train on four fifths of the images, and return the accuracy on the rest."""
    rng = np.random.default_rng(seed)
    pixels, labels = load_digits(return_X_y=True)
    (x, y), (x_test, y_test) = tn.datasets.split(pixels / 16, labels, 0.2, rng=rng)

    model = tn.mlp([64, 128, 10], rng=rng)
    state = tn.TrainState.init(model, tn.CrossEntropy(), tn.Adam(0.003), seed=seed)
    state, history = tn.fit(state, x, y, epochs=40, batch_size=32)
    print(f"training loss: {history['loss'][0]:.4f} at first, {history['loss'][-1]:.4f} at last")
    return tn.evaluate(state.model, state.loss, x_test, y_test)["accuracy"]


if __name__ == "__main__":
    print(f"held-out accuracy: {train():.4f}")
