PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-peers test-old-mypy lint bench

demo: $(VENV)/base
	$(BIN)/python -m typednn

test: $(VENV)/dev
	$(BIN)/python -m pytest -q -n auto -m "not peers"

test-peers: $(VENV)/peers
	$(BIN)/python -m pytest -q -n auto -m peers

# The plugin's tests, under each older version of mypy that it takes.
OLD_MYPY ?= 2.0 2.1 2.2 2.3 2.4
test-old-mypy: $(VENV)/dev
	set -e; for version in $(OLD_MYPY); do \
		folder=$(abspath $(VENV))/mypy-$$version; \
		$(BIN)/python -m pip install -q --upgrade --target $$folder "mypy==$$version.*"; \
		PYTHONPATH=$$folder $(BIN)/python -m pytest -q -n auto tests/mypy_plugin; \
	done

lint: $(VENV)/peers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml --ignore-missing-stub \
		$(basename $(notdir $(wildcard stubs/*)))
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
