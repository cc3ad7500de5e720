import dataclasses
import enum
import errno
import json
import os
import pickle
import stat
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy

import typednn as tn
from tests.layers.cases import CASES
from tests.reference import message_of, on_each_engine, ones, reference_data, run_python
from tests.training.layers import Apply, Scale, busy_state, state_with
from typednn.core.record import BUILT_IN
from typednn.training import checkpoint

X, Y = reference_data(70)
FILES = Path(__file__).parent / "files"

SCHEDULES = [
    tn.StepDecay(0.1, 2),
    tn.ExponentialDecay(0.1, 0.9),
    tn.Warmup(tn.CosineDecay(0.1, 9, eta_min=0.01), 2),
    tn.OneCycle(0.1, 20),
]
OPTIMIZERS = [
    *map(tn.SGD, SCHEDULES),
    tn.SGD(0.1, momentum=0.9, nesterov=True),
    tn.Adam(betas=(0.8, 0.9)),
    tn.AdamW(),
    tn.RMSProp(0.01, momentum=0.5, centered=True),
    tn.Adagrad(0.1),
    tn.Lion(0.01),
    tn.Muon(0.01),
    tn.Accumulate(tn.ClipByGlobalNorm(tn.Adam(), 1.0), 2),
]
LOSSES = [
    tn.CrossEntropy(class_weight=[1, 2, 3], ignore_index=7, label_smoothing=0.1),
    tn.BinaryCrossEntropy(pos_weight=2),
    tn.MSE(),
    tn.MAE(),
    tn.Huber(0.5),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def round_trip(path, tree, **options):
    tn.save(path, tree)
    return tn.load(path, **options)


def rewrite(path, change):
    """Change a file as a forger would, who also mends the checksum."""
    with safetensors.safe_open(path, "np") as file:
        entry, arrays = json.loads(file.metadata()["typednn"]), file.get_tensors()
    change(entry, arrays)
    entry["sha256"] = checkpoint._checksum(entry["structure"], arrays)
    safetensors.numpy.save_file(arrays, path, {"typednn": json.dumps(entry)})


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_layer_round_trips(path, case):
    loaded = round_trip(path, case.layer)
    assert loaded == case.layer
    assert np.array_equal(tn.forward(loaded, case.x)[0], tn.forward(case.layer, case.x)[0])


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda x: type(x).__name__)
def test_every_optimizer_goes_on_from_where_it_was(path, optimizer):
    state, _ = tn.train_epoch(state_with(tn.Tanh(), optimizer), X, Y, engine="numpy")
    loaded = round_trip(path, state, kind=tn.TrainState)
    assert loaded == state
    assert tn.train_step(loaded, X, Y) == tn.train_step(state, X, Y)


def test_every_loss_round_trips(path):
    assert round_trip(path, LOSSES) == LOSSES


def test_the_tests_above_cover_the_kit(path):
    tn.save(path, [[case.layer for case in CASES.values()], OPTIMIZERS, LOSSES])
    kit = {name for name in BUILT_IN if name in tn.__all__} - {"Context", "Module", "TrainState"}
    assert not {name for name in kit if f'"typednn.{name}\\"'.encode() not in path.read_bytes()}


def test_no_two_built_in_records_share_a_name():
    modules = [module for name, module in sys.modules.items() if name.startswith("typednn.")]
    for module in modules:
        for value in vars(module).values():
            if isinstance(value, type) and "_field_names" in vars(value):
                assert BUILT_IN[value.__name__] is value


@on_each_engine
def test_a_run_resumed_in_a_new_process_has_the_bits_of_an_unbroken_one(path, engine):
    tn.fit(busy_state(), X, Y, epochs=2, checkpoint=path, engine=engine)
    np.savez(path.parent / "data.npz", x=X, y=Y)
    script = f"""
        import numpy as np, typednn as tn
        state, data = tn.load({path.name!r}, tn.TrainState), np.load("data.npz")
        tn.fit(state, data["x"], data["y"], epochs=2, checkpoint="resumed", engine={engine!r})
    """
    run_python("-c", script, cwd=path.parent)
    assert (
        tn.load(path.parent / "resumed") == tn.fit(busy_state(), X, Y, epochs=4, engine=engine)[0]
    )


def test_arrays_in_any_memory_order_keep_their_values(path):
    grid = np.arange(24.0).reshape(4, 6)
    arrays = [grid.T, grid[::2, ::-3], np.asfortranarray(grid), grid[0, 0], grid[:0], grid > 5]
    for loaded, array in zip(round_trip(path, arrays), arrays, strict=True):
        np.testing.assert_array_equal(loaded, array, strict=True)
    assert round_trip(path, grid.astype(">f4")).tolist() == grid.tolist()


def test_one_state_always_gives_the_same_bytes(path):
    assert len({tn.save(path, busy_state()) or path.read_bytes() for _ in range(8)}) == 1


def test_the_safetensors_library_reads_the_arrays_by_their_paths(path):
    tn.save(path, busy_state())
    np.testing.assert_equal(safetensors.numpy.load_file(path), tn.leaves(busy_state()))


def test_the_file_of_version_1_still_opens():
    state = tn.load(FILES / "version_1.safetensors", tn.TrainState)
    expected = json.loads((FILES / "version_1.json").read_text())
    x, y = np.float32(expected["x"]), np.array(expected["y"])
    np.testing.assert_allclose(tn.predict(state.model, x), expected["outputs"], atol=1e-6)
    stepped, _ = tn.train_step(state, x, y)
    np.testing.assert_allclose(tn.predict(stepped.model, x), expected["after_a_step"], atol=1e-5)


class Side(enum.Enum):
    LEFT = 1


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass
class Notes:
    text: str


def doubled(x, ctx):
    return 2 * x


def test_settings_come_back_exactly(path):
    tree = {
        (1, "a"): [None, True, 1, 1.0, -0.0, 2**80, float("-inf"), float("nan"), "é\ud800", ()],
        2: Pair(Side.LEFT, Notes("<b>")),
        "array": {"record": np.dtype("float32")},
    }
    assert repr(round_trip(path, tree, classes=[Side, Pair, Notes])) == repr(tree)


def test_a_user_s_records_and_functions_must_be_passed_in(path):
    model = tn.sequential(Scale(ones(2)), Apply(doubled))
    assert round_trip(path, model, classes=[Scale, Apply, doubled]) == model
    assert "'Scale', which is unknown" in message_of(ValueError, tn.load, path)
    assert "classes=" in message_of(ValueError, tn.load, path, classes=[Scale, Apply])
    assert round_trip(path, model.layers[0], kind=Scale) == model.layers[0]


def test_a_user_s_class_never_stands_in_for_ours_or_for_another(path):
    @tn.record
    class Linear:
        pass

    @tn.record
    class Scale:
        pass

    tree = [Linear(), tn.Linear.init(1, 1, rng=0)]
    assert round_trip(path, tree, classes=[Linear]) == tree
    both = [Scale(), globals()["Scale"](ones(1))]
    assert "two different classes" in message_of(ValueError, tn.save, path, both)


def test_a_user_s_constructor_does_not_run_again(path):
    @tn.record
    class Doubling:
        count: int

        def __post_init__(self):
            object.__setattr__(self, "count", 2 * self.count)

    assert round_trip(path, Doubling(1), kind=Doubling).count == 2


@pytest.mark.parametrize(
    "node",
    [
        {"record": "this.s", "fields": {}},
        {"function": "this"},
        {"record": "typednn.save", "fields": {}},
    ],
)
def test_loading_imports_nothing_that_the_file_names(path, node):
    tn.save(path, None)
    rewrite(path, lambda entry, _: entry.update(structure=node))
    assert "it holds" in message_of(ValueError, tn.load, path)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "name", ["model.layers[0].bias", "optimizer_state['layers[0].weight'].mean", "key"]
)
def test_shapes_are_checked_even_with_checks_off(path, name):
    tn.save(path, busy_state())
    rewrite(path, lambda _, arrays: arrays.update({name: arrays[name][..., :1].copy()}))
    with tn.checks(False), pytest.raises(tn.ShapeError, match="cannot load"):
        tn.load(path)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda entry, _: entry.update(version=3), "format version 3, .* upgrade"),
        (lambda entry, _: entry.pop("version"), "no format version"),
        (lambda _, arrays: arrays.update(extra=ones(1)), "'extra' belongs nowhere"),
        (lambda entry, _: entry["structure"]["fields"].update(rate=7), "rate must be"),
        (lambda entry, _: entry["structure"]["fields"].update(size=1), "has the fields"),
        (lambda entry, _: entry.update(structure={"array": "gone"}), "means nothing"),
    ],
)
def test_a_file_that_makes_no_sense_is_refused(path, change, problem):
    tn.save(path, tn.Dropout(0.5))
    rewrite(path, change)
    with pytest.raises(ValueError, match=problem):
        tn.load(path)


def test_a_field_that_the_file_lacks_takes_its_default(path):
    tn.save(path, tn.Huber(0.5))
    rewrite(path, lambda entry, _: entry["structure"]["fields"].clear())
    assert tn.load(path) == tn.Huber()


def test_foreign_files_and_wrong_types_are_named(path):
    safetensors.numpy.save_file({"weight": ones(2)}, path)
    assert "tn.save did not write it" in message_of(ValueError, tn.load, path)
    for content in (b"", b"PK\x03\x04 an archive"):
        path.write_bytes(content)
        assert "not a safetensors file" in message_of(ValueError, tn.load, path)
    tn.save(path, busy_state())
    assert "take its .model" in message_of(ValueError, tn.load, path, tn.Sequential)
    assert "path comes first" in message_of(TypeError, tn.save, busy_state(), path)
    with pytest.raises(FileNotFoundError):
        tn.load(path.parent / "absent")


def test_limits_on_nesting_and_on_the_header(path):
    def nested(depth, wrap):
        return wrap(nested(depth - 1, wrap)) if depth else None

    assert round_trip(path, nested(100, lambda x: [x])) == nested(100, lambda x: [x])
    assert "100 levels" in message_of(ValueError, tn.save, path, nested(101, lambda x: [x]))
    rewrite(path, lambda entry, _: entry.update(structure=nested(101, lambda x: {"list": [x]})))
    assert "100 levels" in message_of(ValueError, tn.load, path)
    safetensors.numpy.save_file({}, path, {"typednn": "[" * 1_000_000})
    assert "levels deep" in message_of(ValueError, tn.load, path)
    assert "16 MiB" in message_of(ValueError, tn.save, path, "x" * (16 << 20))
    path.write_bytes((17 << 20).to_bytes(8, "little") + b"{")
    assert "16 MiB" in message_of(ValueError, tn.load, path)


def test_what_could_not_be_loaded_is_not_saved(path):
    state = state_with(tn.ReLU(), tn.SGD(lambda step: 0.1))
    assert "cannot save optimizer.lr (<lambda>)" in message_of(TypeError, tn.save, path, state)
    assert "array of <U1" in message_of(TypeError, tn.save, path, {"labels": np.array(["a"])})
    with tn.checks(False), pytest.raises(tn.ShapeError):
        tn.save(path, tn.Linear(ones(2, 3), ones(1, 4)))
    assert not list(path.parent.iterdir())


def test_a_full_disk_leaves_the_previous_file_and_no_other(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    tn.save(path, "before")
    monkeypatch.setattr(os, "fsync", fail)
    assert "No space" in message_of(OSError, tn.save, path, "after")
    assert tn.load(path) == "before"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and folders that sync")
def test_a_save_syncs_file_then_folder_and_keeps_links_and_modes(path, monkeypatch):
    tn.save(path, "before")
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((stat.S_ISDIR(os.fstat(fd).st_mode), tn.load(path)))
    )
    tn.save(link, "after")
    assert synced == [(False, "before"), (True, "after")]
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize("optimizer", [tn.Adam(), tn.RMSProp(centered=True, momentum=0.5)])
def test_a_wide_model_s_first_state_is_saved_and_trained_like_any_other(path, optimizer):
    state = tn.TrainState.init(tn.mlp([2, 300, 300, 3], rng=0), tn.CrossEntropy(), optimizer)
    loaded = round_trip(path, state, kind=tn.TrainState)
    assert tn.train_epoch(state, X, Y) == tn.train_epoch(loaded, X, Y)
    assert state == loaded


def same(x, ctx):
    return x


def test_a_released_model_that_is_now_refused_still_opens_and_predicts():
    saved = tn.load(FILES / "version_1_two_way.safetensors", classes=[Apply, same])
    found = tn.predict(saved["state"].model, saved["x"])
    np.testing.assert_allclose(found, saved["outputs"], atol=1e-6)


def test_a_released_pickle_still_opens():
    state = pickle.loads((FILES / "version_1.pickle").read_bytes())
    assert state == tn.TrainState.init(tn.mlp([2, 3, 2], rng=0), tn.CrossEntropy(), tn.Adam())


def test_the_file_of_version_2_resumes_its_run(path):
    path.write_bytes((FILES / "version_2.safetensors").read_bytes())
    state, options = tn.load(path, tn.TrainState), {"monitor": "loss", "mode": "max"}
    best, history = tn.fit(state, X, Y, checkpoint=path, **options)
    expected, scores = tn.fit(busy_state(), X, Y, epochs=4, **options)
    assert state.model.columns == {"x": ("a", "b")}
    assert best.epoch == expected.epoch == 1
    assert history["loss"] == pytest.approx(scores["loss"], rel=1e-4)
