import sys

import pytest

CACHES = {
    "typednn.engines.cache": "_traces _by_graph _compiled",
    "typednn.engines.native.program": "_programs",
    "typednn.engines.jax.program": "_programs",
    "typednn.training.traces": "_of_the_kit",
    "typednn.training.pieces": "_plans",
    "typednn.training.dtypes": "_known",
}


@pytest.fixture
def fresh_caches():
    """Nothing is traced or compiled yet, or left for later tests. Call it to clear again.

    Without it, a test that changes how code is planned may just run an earlier test's code.
    """

    def clear():
        for module, names in CACHES.items():
            for name in names.split() if module in sys.modules else ():
                getattr(sys.modules[module], name).clear()

    clear()
    yield clear
    clear()
