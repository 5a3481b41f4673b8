"""Supervises the worker and turns its raw readings into snapshots."""
