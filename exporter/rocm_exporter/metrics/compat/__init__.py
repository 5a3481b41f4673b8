"""The snapshot in other exporters' terms, for the dashboards and programs that expect those."""
