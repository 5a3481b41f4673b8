"""Who each caller is, and what it may read. Start at `gate.py`."""
