import numpy as np

import typednn as tn
from tests.reference import ones
from typednn.graph.capture import capture
from typednn.graph.simplify import fingerprint, simplify


def operations(function):
    return [node.op.name for node in simplify(capture(function, ones(3)).graph).nodes]


def test_repeats_are_merged_and_unused_results_dropped():
    assert operations(lambda x: (np.sin(x), np.exp(x) + np.exp(x))[1]) == ["exp", "add"]


def test_a_check_is_kept_though_nothing_uses_it():
    assert operations(lambda x: tn.require(x == x, "NaN")) == ["equal", "require"]


def test_the_fingerprint_tells_constants_apart():
    def of(constant):
        return fingerprint(capture(lambda x: x * constant, ones(20)).graph)

    assert of(np.arange(20)) == of(np.arange(20)) != of(np.arange(20)[::-1])
    assert of(0.0) != of(-0.0)
