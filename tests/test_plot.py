import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import typednn as tn
from tests.reference import ROOT, message_of, reference_data, reference_state, run_python
from typednn import plot

X, Y = reference_data()


@pytest.fixture
def ax():
    """Axes that must still render once the test has drawn on them."""
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=30)


def test_learning_curves_put_losses_and_other_scores_on_their_own_axes(ax):
    history = {"loss": [3, 2], "val_loss": [4, 3], r"val_$\nonsense$": [0.1, 0.2]}
    assert plot.learning_curves(history, ax=ax) is ax
    left, right = ([line.get_xydata().tolist() for line in a.lines] for a in ax.figure.axes)
    assert left == [[[1, 3], [2, 2]], [[1, 4], [2, 3]]]
    assert right == [[[1, 0.1], [2, 0.2]]]
    assert "but not 'auc'" in message_of(ValueError, plot.learning_curves, history, "auc")


@pytest.mark.parametrize("weight", [[[0, 1], [0, -2]], [[1], [-2]]], ids=["two logits", "one"])
def test_the_boundary_lies_where_the_model_changes_its_mind(ax, weight):
    model = tn.Linear(np.float32(weight), np.zeros((1, len(weight[0])), np.float32))
    plot.decision_boundary(model, pd.DataFrame(X, columns=["a", "b"]), Y > 0, resolution=50, ax=ax)
    across, up = ax.collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose(across, 2 * up, atol=0.01)
    np.testing.assert_array_equal(ax.collections[-1].get_offsets(), X[Y > 0])
    (red, _, blue), (red_above, _, blue_above) = ax.images[0].get_array()[[0, -1], 25]
    assert red > blue  # the orange of class 1 is below
    assert red_above < blue_above
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")


def test_the_boundary_needs_two_features_and_fitting_labels():
    model = reference_state().model
    assert "two columns" in message_of(tn.ShapeError, plot.decision_boundary, model, X[:, :1])
    assert "from 0 to 2" in message_of(ValueError, plot.decision_boundary, model, X, Y + 1)


def test_the_diagram_has_shapes_on_its_edges_and_caches_between_the_passes(ax):
    plot.data_flow(reference_state(), X, Y, ax=ax)
    columns = {}
    for text in ax.texts:
        if "(" in text.get_text():
            columns.setdefault(text.get_position()[0], []).append(text.get_text())
    _, forward, caches, backward, gradients = (columns[x] for x in sorted(columns))
    assert forward == backward == ["(32, 2)", "(32, 64)", "(32, 64)", "(32, 3)"]
    assert caches[:3] == ["x (32, 2)", "positive (32, 64)", "x (32, 64)"]
    assert gradients == ["weight (2, 64)\nbias (1, 64)", "weight (64, 3)\nbias (1, 3)"]


def test_the_readme_s_pictures_can_be_drawn(tmp_path):
    run_python(ROOT / "examples" / "pictures.py", tmp_path, MPLBACKEND="agg")
    assert {p.name for p in tmp_path.iterdir()} == {"data-flow.png", "decision-boundary.png"}


def test_without_matplotlib_the_error_says_what_to_install():
    script = """
        import sys
        sys.modules["matplotlib"] = None
        try:
            import typednn.plot
        except ImportError as error:
            print(error)
    """
    assert "pip install matplotlib" in run_python("-c", script)
