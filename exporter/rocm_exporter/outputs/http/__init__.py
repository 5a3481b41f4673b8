"""The HTTP output: its listener, routes, security and page."""
