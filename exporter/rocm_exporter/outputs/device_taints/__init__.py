"""A DeviceTaintRule for each device of a GPU that is out of service. Start at tainter.py."""
