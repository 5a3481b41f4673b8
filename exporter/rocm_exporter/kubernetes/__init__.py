"""One client of the Kubernetes API, and what is read with it. Start at client.py."""
