"""Takes a node's batch into the database. Start at `batches.py`."""
