PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-peers lint bench

demo: $(VENV)/base
	$(BIN)/python -m typednn

test: $(VENV)/dev
	$(BIN)/python -m pytest -q -n auto -m "not peers"

test-peers: $(VENV)/peers
	$(BIN)/python -m pytest -q -n auto -m peers

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(VENV)/peers
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@

$(VENV)/peers: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev,peers]"
	touch $@
