AGENT_SERIES ?= 26.4 25.15
AGENT_PYTHON = .cache/backend_ai_$(1)/venv/bin/python

.PHONY: test-agents test-backend-ai bench-plugin
# `make test` covers 26.9. This runs the same tests on the other agents, and checks the plugin
# against the types of the newest.
test-agents: .venv/installed
	$(BIN)/python -m tests.support.components amdsmi backend_ai_26.9
	$(BIN)/mypy --python-executable $(call AGENT_PYTHON,26.9) --python-version 3.13 \
		--follow-imports silent plugin
	set -e; for series in $(AGENT_SERIES); do \
		export CI=true BACKEND_AI_SERIES=$$series; \
		$(BIN)/python -m tests.support.components backend_ai_$$series; \
		$(BIN)/python -m tests.support.loopback $(BIN)/pytest tests/plugin/test_agent.py; \
	done

bench-plugin: .venv/installed
	$(BIN)/python -m tests.support.components backend_ai_26.9
	PYTHONPATH=exporter:plugin:. $(BIN)/python -m tests.support.loopback \
		$(call AGENT_PYTHON,26.9) benchmarks/plugin_gather.py

# Real sessions under the manager, the agent daemon and Docker. It needs root.
test-backend-ai: .venv/installed
	$(BIN)/python -m tests.backend_ai_stack.components
	CI=true $(BIN)/python -m tests.support.loopback tests/deploy/private_host.sh \
		$(BIN)/pytest --verbose --capture=no tests/backend_ai_stack/on_stack.py $(STACK_FLAGS)
