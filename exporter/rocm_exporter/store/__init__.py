"""The only code that writes to disk: an SQLite file of history. Start at `thread.py`."""
