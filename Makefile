PYTHON ?= python3
BIN := .venv/bin
PYTEST_FLAGS ?= --numprocesses 3 --dist loadfile
# The tests start Python thousands of times, and without its cache each start takes a second.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs components lock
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
	$(BIN)/python -m docs.generate

components: .venv/installed
	$(BIN)/python -m tests.support.components

# Locks what pyproject.toml now needs. With LOCK_FLAGS=--upgrade, it takes the newest of everything.
LOCK := $(BIN)/uv pip compile pyproject.toml --extra fleet --extra grpc --extra migrate --quiet --universal \
	--python-version 3.11 --no-header --no-annotate $(LOCK_FLAGS)
lock: $(BIN)/uv
	$(LOCK) --group dev --output-file locks/tools.txt
	$(LOCK) --constraints locks/tools.txt --output-file locks/image.txt
	rm -rf .cache/image_sources

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c locks/tools.txt uv

.venv/installed: pyproject.toml locks/tools.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraints locks/tools.txt \
		--editable '.[fleet,grpc,migrate]' --group dev
	touch $@

# Parts of the project bring their own targets.
-include */targets.mk
