"""Turns snapshots into what consumers read."""
