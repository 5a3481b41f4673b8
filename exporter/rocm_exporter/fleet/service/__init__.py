"""The service's process and its routes. Start at `app.py`."""
