import pytest

from typednn.engines.protocol import BLAS
from typednn.sklearn.stages import Costs, Stage


@pytest.fixture(params=["numpy", BLAS])
def uncompiled_engine(request, monkeypatch):
    """Every fit runs on this engine, with all its chains compiled however small they are."""
    monkeypatch.setattr("typednn.engines.blas.chains._COMPILING", -1)
    monkeypatch.setattr(Costs, "stages", lambda _, count, *__: [Stage(request.param, count)])


@pytest.fixture
def on_stages(monkeypatch):
    return lambda *stages: monkeypatch.setattr(Costs, "stages", lambda *_: stages)
