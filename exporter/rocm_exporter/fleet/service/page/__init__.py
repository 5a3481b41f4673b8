"""The fleet service's page."""
