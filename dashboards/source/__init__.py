"""The source of the rules and dashboards. `make dashboards` writes them."""
