import inspect
import random
import threading
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pytest

import typednn as tn
from tests.reference import message_of, ones, run_python
from typednn import Array, Bool, Float, Int


@tn.checked
def product(a: Float[Array, "n k"], b: Float[Array, "k m"]) -> Float[Array, "n m"]:
    """A matrix product."""
    return a @ b


@tn.checked
def add(a: Float[Array, "n"], b: Float[Array, "n"]) -> Float[Array, "n"]:
    return a + b


@tn.record
class Cache:
    x: Float[Array, "batch in"]


@tn.record
class Careless:
    """Returns whatever `make` does."""

    weight: Float[Array, "in out"]
    make: Callable

    @tn.checked
    def forward(
        self, x: Float[Array, "batch in"], ctx: tn.Context
    ) -> tuple[Float[Array, "batch out"], Cache]:
        return self.make(x, self.weight)

    @tn.checked
    def backward(
        self, cache: Cache, grad: Float[Array, "batch out"]
    ) -> tuple[Float[Array, "batch in"], "Careless"]:
        return cache.x, Careless(self.weight.T, self.make)


def test_the_function_keeps_its_name_signature_and_result():
    assert (product.__name__, product.__doc__) == ("product", "A matrix product.")
    assert list(inspect.signature(product).parameters) == ["a", "b"]
    assert (product(ones(2, 3), b=ones(3, 4)) == 3).all()
    with pytest.raises(TypeError, match=r"product\(\) missing 1 required positional argument"):
        product(ones(2, 3))


def test_a_call_that_passed_does_not_excuse_another_shape_or_dtype():
    for _ in range(2):
        add(ones(3), ones(3))
        with pytest.raises(tn.ShapeError):
            add(ones(3), ones(1))
        with pytest.raises(tn.ShapeError):
            add(ones(3), np.ones(3, int))


def test_a_result_is_checked_on_every_call():
    @tn.checked
    def positives(x: Float[Array, "n"]) -> Float[Array, "n"]:
        return x[x > 0]

    positives(ones(3))
    with pytest.raises(tn.ShapeError, match='axis "n" is 0 in result, but 3 in x'):
        positives(-ones(3))


def test_every_kind_of_parameter_is_passed_on_and_checked():
    @tn.checked
    def gather(
        a: Float[Array, "n"],
        /,
        type: int = 1,
        *rest: Float[Array, "n"],
        len: str = "x",
        **named: Float[Array, "n"],
    ):
        return type, rest, len, list(named)

    assert gather(ones(2)) == (1, (), "x", [])
    assert gather(ones(2), 5, len="y", a=ones(2)) == (5, (), "y", ["a"])
    with pytest.raises(tn.ShapeError, match=r"3 in rest\[1\]"):
        gather(ones(2), 1, ones(2), ones(3))
    with pytest.raises(tn.ShapeError, match="3 in extra"):
        gather(ones(2), extra=ones(3))


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda x, w: (x, Cache(x)), r'"out" is 2 in result\[0\], but 3 in weight'),
        (lambda x, w: (x @ w, Cache(x @ w)), r'"in" is 3 in result\[1\].x, but 2 in weight'),
        (lambda x, w: (x @ w, Cache(x[:1])), r'"batch" is 1 in result\[1\].x, but 5 in x'),
        (lambda x, w: (x @ w, None), r"result\[1\] must be Cache, but is None"),
        (lambda x, w: x @ w, "result must be tuple"),
    ],
)
def test_fields_arguments_and_results_share_one_set_of_names(make, problem):
    with pytest.raises(tn.ShapeError, match=problem):
        tn.forward(Careless(ones(2, 3), make), ones(5, 2))


def test_backward_is_held_to_its_cache_and_its_parameters():
    layer = Careless(ones(2, 3), print)
    with pytest.raises(tn.ShapeError, match=r'"batch" is 4 in grad, but 5 in cache\.x'):
        tn.backward(layer, Cache(ones(5, 2)), ones(4, 3))
    with pytest.raises(tn.ShapeError, match=r'"in" is 3 in result\[1\].weight, but 2 in weight'):
        tn.backward(layer, Cache(ones(5, 2)), ones(5, 3))


def test_one_record_among_the_arguments_lends_its_names():
    @tn.checked
    def ignore(layer: tn.Linear, x: Float[Array, "batch in"]) -> None: ...

    with pytest.raises(tn.ShapeError, match=r'"in" is 5 in x, but 2 in layer\.weight'):
        ignore(tn.Linear.init(2, 3, rng=0), ones(4, 5))


def test_two_layers_in_one_call_each_have_their_own_names():
    @tn.checked
    def chain(a: tn.Linear, b: tn.Linear, x: Float[Array, "n in"]) -> Float[Array, "n out"]:
        return tn.forward(b, tn.forward(a, x)[0])[0]

    first, second = tn.Linear.init(2, 3, rng=0), tn.Linear.init(3, 4, rng=0)
    assert chain(first, second, ones(5, 2)).shape == (5, 4)


def test_a_nested_call_has_its_own_names():
    @tn.checked
    def outer(x: Float[Array, "n"]) -> Float[Array, "n"]:
        return x + add(ones(7), ones(7)).sum()

    assert outer(ones(2)).tolist() == [15, 15]


@pytest.mark.parametrize(
    ("first", "second", "shape", "right", "wrong"),
    [
        ("in", "in*2", (3,), (6,), (5,)),
        ("in+1", "in", (3,), (2,), (3,)),
        ("*batch c", "*batch", (2, 3, 4), (2, 3), (2,)),
        ("a b", "#a b", (2, 3), (1, 3), (3, 3)),
        ("... c", "_ c", (2, 3), (9, 3), (3,)),
        ("n", "n 2", (3,), (3, 2), (3, 1)),
        ("n", "{size}", (3,), (4,), (3,)),
        ("n", "", (3,), (), (1,)),
    ],
)
def test_the_language_of_dimensions(first, second, shape, right, wrong):
    @tn.checked
    def both(a: Float[Array, first], b: Float[Array, second], size: int = 4) -> None: ...

    both(ones(*shape), ones(*right))
    with pytest.raises(tn.ShapeError):
        both(ones(*shape), ones(*wrong))


class Pair(NamedTuple):
    a: Float[Array, "n"]
    b: Float[Array, "n"]


@pytest.mark.parametrize(
    ("hint", "right", "wrong"),
    [
        (Float[Array, ""], np.float32(1), 1.0),
        (Float[Array, "n"], np.ones(2), [1.0, 1.0]),
        (Int[Array, "n"], np.ones(2, np.uint8), ones(2)),
        (Bool[Array, "n"], np.ones(2, bool), np.ones(2, int)),
        (Float[Array, "2"] | None, None, ones(3)),
        (Int[Array, "n"] | Float[Array, "n 2"], ones(3, 2), ones(3)),
        (list[Float[Array, "n"]], [ones(2)] * 50, [ones(2)] * 49 + [ones(3)]),
        (dict[str, Float[Array, "n"]], {"a": ones(2)}, {"a": ones(2), "b": ones(3)}),
        (tuple[int, ...], (1, 2), (1, "2")),
        (Pair, Pair(ones(2), ones(2)), Pair(ones(2), ones(3))),
        (float, 1, "1"),
        (int, np.int64(1), 1.5),
        (Literal["same", "valid"], "same", "full"),
        (Callable[[int], int], abs, 3),
        (tn.Layer, tn.ReLU(), tn.SGD(0.1)),
    ],
)
def test_kinds_of_annotation(hint, right, wrong):
    @tn.checked
    def take(x: hint) -> None: ...

    take(right)
    with pytest.raises(tn.ShapeError):
        take(wrong)


def test_an_annotation_that_does_not_resolve_is_an_error():
    @tn.checked
    def take(x: "Nowhere") -> None: ...

    with pytest.raises(NameError, match=r"annotation of 'x' .* cannot be checked"):
        take(1)


def test_checked_above_staticmethod_says_what_to_do():
    with pytest.raises(TypeError, match="put it below @staticmethod"):
        tn.checked(staticmethod(add))


def test_python_s_random_state_is_untouched():
    @tn.checked
    def take(xs: list[list[int]], names: set[str], more: list[Float[Array, "n"]]) -> None: ...

    before = random.getstate()
    take([[1, 2], [3]], {"a", "b"}, [ones(1)] * 3)
    assert random.getstate() == before


def test_checks_go_off_within_the_block_and_come_back_after_an_error():
    with pytest.raises(KeyError), tn.checks(False):
        assert add(ones(3), ones(1)).shape == (3,)
        with tn.checks(True), pytest.raises(tn.ShapeError):
            add(ones(3), ones(1))
        raise KeyError
    with pytest.raises(tn.ShapeError):
        add(ones(3), ones(1))


def test_a_record_built_with_checks_off_is_frozen_and_is_caught_later():
    with tn.checks(False):
        layer = tn.Linear(ones(2, 3), ones(1, 1))
    assert not layer.weight.flags.writeable
    with pytest.raises(tn.ShapeError):
        tn.forward(layer, ones(4, 2))
    with pytest.raises(tn.ShapeError):
        tn.Linear(ones(2, 3), ones(1, 1))


def test_other_threads_keep_their_checks():
    inside, messages = threading.Event(), []

    def work():
        inside.wait()
        messages.append(message_of(tn.ShapeError, add, ones(3), ones(1)))

    thread = threading.Thread(target=work)
    thread.start()
    with tn.checks(False):
        inside.set()
        thread.join()
    assert len(messages) == 1


SURVEY = """
import numpy as np, typednn as tn

def outcome(function, *args):
    try:
        function(*args)
    except ValueError as error:
        return type(error).__name__
    return "passes"

@tn.checked
def take(x: tn.Float[tn.Array, "2"], n: float): ...

print(outcome(take, np.ones(3), 1), outcome(take, np.ones(2), "1"))
print(outcome(tn.Linear, np.ones((2, 3)), np.ones((1, 1))))
print(outcome(tn.MSE().forward, np.ones((3, 1)), np.ones(3)))
print(outcome(tn.CrossEntropy().forward, np.ones((1, 3)), np.array([-1])))
with tn.checks(True):
    print(outcome(take, np.ones(3), 1))
"""
GUARDS = ["ShapeError", "ValueError", "ShapeError"]


def test_python_dash_o_turns_nothing_off():
    found = run_python("-O", "-c", SURVEY).split()
    assert found == ["ShapeError", "TypeCheckError", "ShapeError", *GUARDS]


def test_jaxtyping_disable_turns_off_annotations_but_not_guards():
    assert run_python("-O", "-c", SURVEY, JAXTYPING_DISABLE="1").split() == ["passes"] * 3 + GUARDS


def test_a_plain_step_imports_nothing_slow():
    script = """
        import sys, typednn as tn
        state = tn.TrainState.init(tn.mlp([2, 3], rng=0), tn.CrossEntropy(), tn.SGD(0.1))
        tn.train_step(state, *tn.datasets.spiral(2))
        print(sorted({"beartype", "jax", "llvmlite", "torch"} & set(sys.modules)))
    """
    assert run_python("-c", script) == "[]\n"
