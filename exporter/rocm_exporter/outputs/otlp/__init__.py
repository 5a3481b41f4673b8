"""Pushes the catalogue's metrics over OTLP. Imported only when an endpoint is set."""
