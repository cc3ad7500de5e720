"""The rules against NumPy itself, on random shapes of which random parts are hidden."""

import random

import numpy as np
import pytest

from typednn.core import dims
from typednn.core.partial_shapes import Group, Mistake, Name
from typednn.mypy_plugin import operators, rules
from typednn.mypy_plugin.values import Array


class Example:
    """Arrays, and what the plugin might know of them: each size a number, a name or unknown."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.known = {}
        self.meaning = {}
        self.group = Group({1})

    def array(self, rank=None, dtype=float):
        rank = self.random.randint(0, 4) if rank is None else rank
        array = np.zeros(self.random.choices([1, 2, 2, 3, 3], k=rank), dtype)
        shape = [self.random.choice([n, n, self.name(n), None]) for n in array.shape]
        if self.random.random() < 0.4:
            start = self.random.randint(0, rank)
            stop = self.random.randint(start, rank)
            shape[start:stop] = [self.random.choice([..., self.name(array.shape[start:stop])])]
        self.known[id(array)] = array, Array(tuple(shape), is_integer=dtype is int)
        return array

    def name(self, size):
        if size == 1:
            return 1
        for name, meaning in self.meaning.items():
            if meaning == size:
                return name
        name = Name(f"n{len(self.meaning)}", variadic=isinstance(size, tuple))
        name.groups.add(self.group)
        self.meaning[name] = size
        return name

    def axis(self):
        return self.random.randint(-4, 3)

    def some(self, make, most=3):
        return tuple(make() for _ in range(self.random.randint(1, most)))

    def pick(self, *choices):
        return self.random.choice(choices)

    def hidden(self, value):
        if isinstance(value, tuple | list):
            return type(value)(map(self.hidden, value))
        return self.known[id(value)][1] if isinstance(value, np.ndarray) else value

    def claimed(self, shape):
        """`shape`, with what each name stands for."""
        sizes = [self.meaning.get(s, None if isinstance(s, dims.Symbol) else s) for s in shape]
        return tuple(n for size in sizes for n in (size if isinstance(size, tuple) else [size]))


def unary(e):
    return [e.array()], {}


def pair(e):
    return [e.array(), e.array()], {}


def along(e):
    return [e.array(), e.axis()], {}


def reduction(e):
    axis = e.pick(None, e.axis(), e.some(e.axis, 2))
    return [e.array()], {"axis": axis, "keepdims": e.pick(True, False)}


def joining(e):
    rank = e.pick(None, 1, 2, 3)
    return [list(e.some(lambda: e.array(rank)))], {}


def einsum(e):
    subscripts = e.pick("ij,jk", "...i,ij->...j", "i...,i...", "bij,b...j->ib...", "ii,j->ji")
    return [subscripts, e.array(), e.array()], {}


def index(e):
    steps = [0, -1, None, ..., slice(None), slice(1, None), slice(None, None, 2)]
    item = e.pick(lambda: e.pick(*steps), lambda: e.pick(*steps, e.array(dtype=int)))
    return [e.array(), e.some(item)], {}


CALLS = {
    **dict.fromkeys(["ravel", "squeeze", "transpose", "matrix_transpose", "triu", "sort"], unary),
    **dict.fromkeys(["add", "matmul", "dot", "outer"], pair),
    **dict.fromkeys(["expand_dims", "cumsum", "argmax"], along),
    **dict.fromkeys(["hstack", "vstack"], joining),
    **dict.fromkeys(["stack", "concatenate"], lambda e: (joining(e)[0], {"axis": e.axis()})),
    **dict.fromkeys(["swapaxes", "moveaxis"], lambda e: ([e.array(), e.axis(), e.axis()], {})),
    "sum": reduction,
    "permute_dims": lambda e: ([e.array(), e.some(e.axis)], {}),
    "reshape": lambda e: ([e.array(), e.some(lambda: e.pick(-1, 1, 2, 3, 6))], {}),
    "broadcast_to": lambda e: ([e.array(), e.some(lambda: e.pick(1, 2, 3))], {}),
    "where": lambda e: ([e.array(), e.array(), e.array()], {}),
    "einsum": einsum,
    "index": index,
}


def both_results(name, example):
    args, kwargs = CALLS[name](example)
    try:
        real = args[0][args[1]] if name == "index" else getattr(np, name)(*args, **kwargs)
    except (ValueError, IndexError, TypeError):
        real = None
    hidden = example.hidden(args)
    try:
        if name == "index":
            return real, operators.subscript(*hidden)
        return real, operators.apply_numpy(name, rules.FUNCTIONS[name], hidden, kwargs)
    except Mistake as mistake:
        return real, mistake


@pytest.mark.parametrize("name", CALLS)
def test_a_rule_never_says_what_numpy_contradicts(name):
    informative = 0
    for seed in range(1000):
        example = Example(seed)
        real, said = both_results(name, example)
        # (*batch, n) and (*batch,) broadcast only by a coincidence of sizes.
        if real is None or "do not line up" in str(said):
            continue
        assert not isinstance(said, Mistake), f"seed {seed}: {said}"
        if isinstance(said, Array):
            claim = example.claimed(said.shape)
            pattern = " ".join("..." if n is ... else "_" if n is None else str(n) for n in claim)
            assert not dims.bind(dims.parse(pattern), np.shape(real), "", {}), (seed, claim)
            informative += claim != dims.UNKNOWN
    assert informative > 5
