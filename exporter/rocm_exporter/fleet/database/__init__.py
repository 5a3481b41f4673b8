"""The service's tables, and one way to ask SQLite and PostgreSQL. Start at `schema.py`."""
