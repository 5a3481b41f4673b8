RUNBOOK_BASE_URL ?= docs
OUTPUT ?= dashboards

# Rewrites the rules and dashboards; the tests fail when one has drifted from its source.
.PHONY: dashboards
dashboards: .venv/installed
	$(BIN)/python -m dashboards.generate --runbook-base-url '$(RUNBOOK_BASE_URL)' --output '$(OUTPUT)'
