"""Turns raw readings into a snapshot. It does no I/O and reads no clock."""
