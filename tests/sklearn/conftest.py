import pytest

from typednn.engines.choice import Payoff


@pytest.fixture
def on_engine(monkeypatch):
    """Makes this engine the one that pays."""
    return lambda engine: monkeypatch.setattr(Payoff, "engine", lambda *_: engine)


@pytest.fixture(params=["numpy", "native"])
def either_engine(request, on_engine):
    on_engine(request.param)
