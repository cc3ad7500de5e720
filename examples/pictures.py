"""Draw the README's pictures: python examples/pictures.py [folder]. Needs the extra `plot`."""

import sys
from pathlib import Path

from matplotlib import pyplot

import typednn as tn
from typednn import plot


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    x, y = tn.datasets.spiral(300)

    state = tn.TrainState.init(tn.mlp([2, 64, 3], rng=0), tn.CrossEntropy(), tn.SGD(0.03))
    plot.data_flow(state, x[:32], y[:32])
    pyplot.savefig(folder / "data-flow.png", dpi=110)

    state = tn.TrainState.init(tn.mlp([2, 64, 64, 3], rng=0), tn.CrossEntropy(), tn.SGD(0.03))
    state, _ = tn.fit(state, x, y, epochs=400)
    plot.decision_boundary(state.model, x, y).set_title("A 2-64-64-3 network on a spiral")
    pyplot.savefig(folder / "decision-boundary.png", dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1] / "docs" / "images"))
