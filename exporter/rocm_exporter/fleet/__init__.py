"""The fleet service, and the sender by which a node gives it its records."""
