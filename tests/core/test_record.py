import copy
import dataclasses
import inspect
import pickle
from typing import NamedTuple

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import typednn as tn
from tests.reference import message_of, ones, reference_data, reference_state, run_python
from tests.training import layers
from typednn import Array, Float


@tn.record
class Box:
    content: object


@tn.record
class Affine:
    gain: Float[Array, "dim"]
    shift: Float[Array, "dim"] | None = None
    rate: float = 0.5
    names: tuple[str, ...] = tn.field(default_factory=tuple, kw_only=True)


class Pair(NamedTuple):
    first: Array
    second: Array


@dataclasses.dataclass
class Plain:
    value: Array


def assert_read_only(tree):
    arrays = tn.leaves(tree).values()
    assert arrays
    for array in arrays:
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4"])
def test_a_large_array_is_an_aligned_copy_that_is_frozen_like_any_other(order, dtype):
    source = np.arange(90_000).astype(dtype).reshape(200, 450, order=order)
    layer, expected = tn.LinearWithoutBias(source), source.copy()
    source[:] = 0
    np.testing.assert_array_equal(layer.weight, expected, strict=True)
    assert layer.weight.ctypes.data % 64 == 0
    assert tn.LinearWithoutBias(layer.weight).weight is layer.weight
    assert_read_only(layer)


def test_fields_cannot_be_assigned_or_deleted():
    layer = Affine(ones(2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        layer.gain = ones(2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        del layer.gain


WRAPPERS = {
    "array": lambda x: x,
    "view": lambda x: x[::-1],
    "transpose": lambda x: x.T,
    "broadcast": lambda x: np.broadcast_to(x, (2, *x.shape)),
    "tuple": lambda x: (1, (x,)),
    "named tuple": lambda x: Pair(x, x),
    "list": lambda x: [x],
    "dictionary": lambda x: {"a": [x]},
    "dataclass": Plain,
    "record": Box,
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_record_owns_a_read_only_copy(wrap):
    mine = ones(2, 3)
    box = Box(wrap(mine))
    mine[...] = 7
    assert all((array == 1).all() for array in tn.leaves(box).values())
    assert_read_only(box)


def test_lists_and_dictionaries_in_a_record_cannot_change():
    items, table = [1], {"a": 1}
    box = Box((items, table))
    items.append(2)
    table["b"] = 2
    assert box.content == ([1], {"a": 1})
    with pytest.raises(TypeError, match="cannot change"):
        box.content[0].append(2)
    with pytest.raises(TypeError, match="cannot change"):
        box.content[1]["b"] = 2


@pytest.mark.parametrize("arrive", [lambda x: x, lambda x: pickle.loads(pickle.dumps(x, 4))])
def test_editing_a_data_frame_leaves_a_layer_made_from_it_unchanged(arrive):
    frame = arrive(pd.DataFrame(ones(40, 30), copy=False))
    layer = tn.Linear(frame.to_numpy(), ones(1, 30))
    frame.iloc[0, 0] = 5
    assert (layer.weight == 1).all()


def test_a_read_only_view_of_an_unpickled_array_is_copied():
    mine = pickle.loads(pickle.dumps(ones(1000), 4))
    view = mine.view()
    view.flags.writeable = False
    box = Box(view)
    mine[0] = 5
    assert box.content[0] == 1


def test_writing_to_the_input_changes_no_cache():
    x = ones(4, 2)
    _, cache = tn.forward(tn.mlp([2, 3, 2], rng=0), x)
    before = copy.deepcopy(cache)
    x[...] = 9
    assert cache == before
    assert_read_only(cache)


def test_frozen_arrays_are_shared_but_a_small_slice_does_not_hold_a_large_one():
    large = Box(ones(100_000)).content
    assert Box(large).content is large
    assert not np.shares_memory(Box(large[:3]).content, large)


def test_arrays_of_objects_are_refused():
    with pytest.raises(TypeError, match="dtype object"):
        Box(np.array([{}]))


def test_records_compare_and_hash_by_value():
    layer = Affine(np.array([1, np.nan]))
    same = Affine(np.array([1, np.nan]))
    assert (layer == same) is True
    assert len({layer, same}) == 1
    for other in (
        Affine(np.array([2, np.nan])),
        Affine(layer.gain.astype(np.float32)),
        Affine(layer.gain[:1]),
        Affine(layer.gain, layer.gain),
        Affine(layer.gain, rate=0.25),
        Box(layer.gain),
        None,
    ):
        assert (layer == other) is False
        assert (layer != other) is True


COPIERS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle 4": lambda x: pickle.loads(pickle.dumps(x, 4)),
    "pickle 5": lambda x: pickle.loads(pickle.dumps(x, 5)),
    "cloudpickle": lambda x: pickle.loads(cloudpickle.dumps(x)),
}


@pytest.mark.parametrize("duplicate", COPIERS.values(), ids=COPIERS)
def test_a_copy_is_equal_read_only_and_trains_alike(duplicate):
    x, y = reference_data()
    state, _ = tn.train_step(reference_state(tn.Adam()), x, y)
    copied = duplicate(state)
    assert (copied == state) is True
    assert_read_only(copied)
    assert tn.train_step(copied, x, y) == tn.train_step(state, x, y)


SCRIPT = f"""
{inspect.getsource(layers)}
import cloudpickle

layer = Scale(np.full(2, 3.0))
tn.forward(layer, np.ones((1, 2)))
with open("layer.pickle", "wb") as file:
    cloudpickle.dump(layer, file)
"""


@pytest.mark.parametrize("future", ["", "from __future__ import annotations\n"])
@pytest.mark.parametrize("is_local", [False, True])
def test_cloudpickle_sends_a_script_s_layer_to_another_process(tmp_path, future, is_local):
    body = "def main():" + SCRIPT.replace("\n", "\n    ") + "\nmain()" if is_local else SCRIPT
    run_python("-c", future + body, cwd=tmp_path)
    layer = pickle.loads((tmp_path / "layer.pickle").read_bytes())
    y, cache = tn.forward(layer, np.ones((5, 2)))
    assert (y == 3).all()
    assert tn.backward(layer, cache, y)[1] == type(layer)(np.full(2, 15.0))
    assert_read_only(layer)
    with pytest.raises(tn.ShapeError, match='axis "dim" is 1 in x, but 2 in gain'):
        tn.forward(layer, np.ones((5, 1)))


def test_fields_that_disagree_are_refused_however_the_record_is_built():
    expected = (
        'Linear: axis "out" is 4 in bias, but 3 in weight\n'
        '  weight  "in out"  (2, 3)\n'
        '  bias    "1 out"   (1, 4)'
    )
    layer = tn.Linear.init(2, 3, rng=0)
    assert message_of(tn.ShapeError, tn.Linear, ones(2, 3), ones(1, 4)) == expected
    assert message_of(tn.ShapeError, tn.Linear, bias=ones(1, 4), weight=ones(2, 3)) == expected
    assert message_of(tn.ShapeError, dataclasses.replace, layer, bias=ones(1, 4)) == expected


def test_optional_fields_and_settings_are_checked():
    with pytest.raises(tn.ShapeError, match='axis "dim" is 3 in shift, but 2 in gain'):
        Affine(ones(2), ones(3))
    with pytest.raises(TypeError, match="Affine: rate must be float, but is 'fast'"):
        Affine(ones(2), rate="fast")
    with pytest.raises(TypeError, match=r"names\[1\] must be str, but is 2"):
        Affine(ones(2), names=("a", 2))


def test_numbers_of_any_kind_serve_as_settings():
    assert Affine(ones(2), rate=1).rate == 1
    assert type(Affine(ones(2), rate=np.float32(0.25)).rate) is float


def test_a_numpy_scalar_serves_as_an_array_without_axes():
    @tn.record
    class Total:
        value: Float[Array, ""]

    total = Total(ones(3).sum())
    np.testing.assert_array_equal(total.value, np.array(3, np.float32), strict=True)
    assert_read_only(total)


def test_wrong_arguments_fail_as_for_any_dataclass():
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'gain'"):
        Affine()
    with pytest.raises(TypeError, match="positional arguments"):
        Affine(ones(2), None, 0.5, ())


def test_a_subclass_checks_inherited_fields_with_its_own():
    @tn.record
    class Gated(Box):
        gate: Float[Array, "dim"]
        floor: Float[Array, "dim"]

    assert list(tn.leaves(Gated(ones(1), ones(2), ones(2)))) == ["content", "gate", "floor"]
    with pytest.raises(tn.ShapeError):
        Gated(None, ones(2), ones(3))


def test_post_init_may_convert_a_field_before_it_is_frozen_and_checked():
    @tn.record
    class Weights:
        values: Float[Array, "n"]

        def __post_init__(self):
            object.__setattr__(self, "values", np.asarray(self.values, np.float32))

    assert_read_only(Weights([1, 2]))


def test_an_attribute_that_is_no_field_is_refused_as_copies_would_lose_it():
    @tn.record
    class Sneaky:
        width: int

        def __post_init__(self):
            object.__setattr__(self, "scale", self.width**-0.5)

    with pytest.raises(TypeError, match="Sneaky sets 'scale', which is not one of its fields"):
        Sneaky(4)


def test_an_unknown_role_is_refused():
    with pytest.raises(ValueError, match="role must be one of"):
        tn.field(role="bias")


def test_repr_shows_structure_and_not_numbers():
    assert repr(tn.Linear.init(2, 3, rng=0)) == "Linear(weight=float32[2, 3], bias=float32[1, 3])"
    assert repr(Box({"a": (1,), "b": [np.array(2)]})) == "Box(content={'a': (1,), 'b': [2]})"
