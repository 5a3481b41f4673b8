"""A node's side. Start at `sender.py`."""
