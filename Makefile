PYTHON ?= python3
BIN := .venv/bin
PYTEST_FLAGS ?= --numprocesses 3 --dist loadfile
# The tests start Python thousands of times, and without its cache each start takes a second.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs components
demo: .venv/installed
	$(BIN)/rocm-exporter demo

test: components
	$(BIN)/python -m tests.support.loopback $(BIN)/pytest $(PYTEST_FLAGS)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Rewrites the generated pages; the tests fail when one has drifted from its source.
docs: .venv/installed
	$(BIN)/python docs/generate.py

components: .venv/installed
	$(BIN)/python -m tests.support.components

.venv/installed: pyproject.toml
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[grpc,migrate]' --group dev
	touch $@

# Parts of the project bring their own targets.
-include */targets.mk
