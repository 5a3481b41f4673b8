"""The plugin's logger. Outside `ai.backend`, the agent drops every line below a warning."""

import logging

log = logging.getLogger("ai.backend.accelerator.rocm.exporter")
