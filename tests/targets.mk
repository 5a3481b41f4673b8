.PHONY: test-fast test-fleets test-floors test-guest test-guest-nics test-kills test-long test-months test-mutations
FAST_TESTS := tests/test_docs.py tests/test_layout.py tests/released tests/kubernetes \
	tests/pipeline tests/reports tests/tenants tests/usage \
	$(addprefix tests/health/test_,kernel_faults.py kernel_log.py) \
	$(addprefix tests/history/test_,ack.py recurring.py) \
	$(addprefix tests/store/test_,backups.py damage.py file.py migration.py) \
	$(addprefix tests/slurm/test_,decision.py hooks.py) \
	tests/hardware/test_models.py tests/migration/test_verdicts.py \
	tests/outputs/test_prometheus.py tests/supervision/test_policy.py

# A cross-section of `make test`, for use while you work.
test-fast: components
	$(BIN)/python -m tests.support.loopback $(BIN)/pytest -q --numprocesses 2 --dist loadfile \
		$(FAST_TESTS) -k "not test_truth and not test_conservation and not test_command"

# Boots a guest with a real kernel, and runs tests/guest/inside in it. It needs root.
test-guest: .venv/installed
	$(BIN)/python -m tests.support.components amdsmi
	$(BIN)/python -m tests.guest.run $(GUEST_FLAGS)

test-guest-nics:
	$(MAKE) test-guest GUEST_FLAGS="--nics $(GUEST_FLAGS)"

# The tests of the exporter itself, on the oldest dependencies that pyproject.toml allows.
test-floors: components
	$(BIN)/python -m tests.support.loopback .cache/floors/venv/bin/pytest --numprocesses 2 --dist loadfile \
		tests/usage tests/reports tests/cli tests/migration tests/outputs tests/released tests/sources \
		tests/fleet

test-kills: .venv/installed
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m tests.store.kills 1000

test-long: components
	FULL_LENGTH=1 $(BIN)/python -m tests.support.loopback $(BIN)/pytest --numprocesses 2 \
		tests/health/test_healthy_hour.py tests/integration/test_otlp_prometheus.py

test-mutations: components
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m tests.mutations

test-months: .venv/installed
	MONTHS=1000 $(BIN)/python -m tests.support.loopback $(BIN)/pytest -q tests/usage/test_random_months.py

test-fleets: components
	FLEETS=100 $(BIN)/python -m tests.support.loopback $(BIN)/pytest -q tests/fleet/test_random_fleets.py
