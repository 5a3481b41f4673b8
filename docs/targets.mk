# Retakes docs/images from the demo, which takes about two minutes.
.PHONY: screenshots
screenshots: .venv/installed
	$(BIN)/python -m tests.support.components chromium
	$(BIN)/python -m tests.support.loopback $(BIN)/python -m docs.screenshots
