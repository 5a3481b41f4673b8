.PHONY: test-floors test-guest test-kills test-long test-months test-mutations
# Boots a guest with a real kernel, and runs tests/guest/inside in it. It needs root.
test-guest: .venv/installed
	$(BIN)/python -m tests.support.components amdsmi
	$(BIN)/python -m tests.guest.run $(GUEST_FLAGS)

# The tests of the exporter itself, on the oldest dependencies that pyproject.toml allows.
test-floors: components
	$(BIN)/python -m tests.support.loopback .cache/floors/venv/bin/pytest --numprocesses 2 --dist loadfile \
		tests/usage tests/cli tests/migration tests/outputs tests/released tests/sources

test-kills: .venv/installed
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m tests.store.kills 1000

test-long: components
	FULL_LENGTH=1 $(BIN)/python -m tests.support.loopback $(BIN)/pytest --numprocesses 2 \
		tests/health/test_healthy_hour.py tests/integration/test_otlp_prometheus.py

test-mutations: components
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m tests.mutations

test-months: .venv/installed
	MONTHS=1000 $(BIN)/python -m tests.support.loopback $(BIN)/pytest -q tests/usage/test_random_months.py
