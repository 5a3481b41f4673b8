"""The rocm-exporter command."""
