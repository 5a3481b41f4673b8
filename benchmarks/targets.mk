.PHONY: bench bench-attribution soak
bench: components
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m benchmarks.cost
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m benchmarks.recovery

bench-attribution: components
	$(BIN)/python -m benchmarks.attribution

soak: components
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m benchmarks.soak
