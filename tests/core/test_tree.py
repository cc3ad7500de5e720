import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import typednn as tn
from tests.reference import message_of, ones
from typednn.core.structure import structure_of

MODEL = tn.mlp([2, 4, 3], rng=0)


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass(frozen=True)
class Plain:
    value: object


@tn.record
class Box:
    content: object


MIXED = {"a": [ones(1), None], 3: Pair(ones(2), "text"), "c": (Plain(ones(3)), Box({"d": ones(4)}))}


def test_leaves_are_named_by_path_in_field_order():
    assert list(tn.leaves(MODEL)) == [
        "layers[0].weight",
        "layers[0].bias",
        "layers[2].weight",
        "layers[2].bias",
    ]
    assert tn.leaves(MODEL)["layers[2].bias"] is MODEL.layers[2].bias
    assert list(tn.leaves(MIXED)) == [
        "['a'][0]",
        "[3].left",
        "['c'][0].value",
        "['c'][1].content['d']",
    ]


def test_map_leaves_keeps_types_and_settings():
    doubled = tn.map_leaves(np.add, MIXED, MIXED)
    assert [array.sum() for array in tn.leaves(doubled).values()] == [2, 4, 6, 8]
    assert doubled[3].right == "text"
    assert [type(x) for x in doubled["c"]] == [Plain, Box]
    assert tn.map_leaves(np.copy, MODEL) == MODEL


def test_map_leaves_checks_the_records_that_it_builds():
    with pytest.raises(tn.ShapeError, match="weight has 1 axis"):
        tn.map_leaves(np.ravel, MODEL)


def test_map_leaves_says_where_trees_differ():
    other = tn.mlp([2, 4, 3], activation=tn.Tanh(), rng=0)
    assert message_of(tn.ShapeError, tn.map_leaves, np.add, MODEL, other) == (
        "the trees differ at layers[1]: ReLU against Tanh"
    )
    with pytest.raises(tn.ShapeError, match="tuple of 3 against tuple of 1"):
        tn.map_leaves(np.add, MODEL, tn.mlp([2, 3], rng=0))


def test_with_leaves_replaces_only_those_named_and_keeps_the_dtype():
    mine = np.ones((2, 4))
    changed = tn.with_leaves(MODEL, {"layers[0].weight": mine})
    mine[...] = 5
    np.testing.assert_array_equal(changed.layers[0].weight, ones(2, 4), strict=True)
    assert changed.layers[2] == MODEL.layers[2]
    assert changed != MODEL


def test_with_leaves_refuses_a_wrong_shape_or_path():
    with tn.checks(False):
        assert message_of(tn.ShapeError, tn.with_leaves, MODEL, {"layers[0].bias": ones(4)}) == (
            "layers[0].bias has shape (1, 4), but its replacement has (4,)"
        )
    with pytest.raises(KeyError, match=r"Did you mean 'layers\[0\].weight'"):
        tn.with_leaves(MODEL, {"layers[0].wieght": ones(2, 4)})


@pytest.mark.parametrize("tree", [MODEL, MIXED, ones(2), (), None])
def test_a_structure_takes_a_tree_apart_and_builds_it_again(tree):
    layout = structure_of(tree)
    arrays = layout.flatten(tree)
    assert [leaf.path for leaf in layout.leaves] == list(tn.leaves(tree))
    assert all(a is b for a, b in zip(arrays, tn.leaves(tree).values(), strict=True))
    assert Box(layout.build(arrays)) == Box(tree)


def test_a_role_covers_all_that_its_field_holds():
    @tn.record
    class Held:
        trained: object
        fixed: object = tn.field(role="state")

    layout = structure_of(Held(MODEL.layers[0], MODEL.layers[2]))
    assert [leaf.role for leaf in layout.leaves] == ["weight", "no_decay", "state", "state"]
