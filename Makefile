PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
# These only lend their vocabularies and chat templates to tests and benchmarks.
DATA_PACKAGES := llama-models mistral-common qwen-agent trl

.PHONY: conformance demo test lint bench replay wheel

demo: $(VENV)/.package
	$(BIN)/python examples/quickstart.py $(ARGS)

test: $(VENV)/.test
	$(BIN)/pytest $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.details)

replay: $(VENV)/.test
	$(BIN)/python -m benchmarks.replay $(ARGS)

conformance: $(VENV)/.test
	$(BIN)/python -m benchmarks.conformance $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(BIN)/pip
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	PYTHON=$(PYTHON) .ci/installed dist/*.whl

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(VENV)/.package
	$(INSTALL) --editable ".[$*]"
	$(INSTALL) --no-deps $(DATA_PACKAGES)
	touch $@
