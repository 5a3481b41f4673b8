"""Judges each GPU from its readings and from the kernel log."""
