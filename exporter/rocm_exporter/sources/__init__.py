"""Where snapshots come from: this node's sampler, another exporter, or one tenant's view."""
