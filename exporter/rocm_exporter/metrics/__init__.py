"""Each metric, declared once, and the same figures under other exporters' names."""
