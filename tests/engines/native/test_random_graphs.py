import numpy as np
from hypothesis import HealthCheck, Phase, given, settings, strategies as st

import typednn as tn
from tests.engines.native.random_graphs import random_program


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(random=st.randoms(use_true_random=True))
def test_random_graphs_give_exactly_what_numpy_does(machine, random):
    program, arguments = random_program(random.choice)
    for found, expected in zip(tn.jit(program)(*arguments), program(*arguments), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
