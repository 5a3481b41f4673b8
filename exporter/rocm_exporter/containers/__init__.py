"""Finds out who owns each GPU process, and divides each GPU among its users."""
