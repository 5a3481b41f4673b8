.PHONY: bench bench-accounting bench-attribution bench-billing bench-fleet soak
bench: components
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m benchmarks.cost
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m benchmarks.recovery

bench-accounting: .venv/installed
	$(BIN)/python -m benchmarks.accounting
	$(BIN)/python -m benchmarks.usage_store

bench-attribution: components
	$(BIN)/python -m benchmarks.attribution
	$(BIN)/python -m benchmarks.estimators

bench-billing: components
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m benchmarks.billing

bench-fleet: components
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m benchmarks.fleet

soak: components
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m benchmarks.soak
