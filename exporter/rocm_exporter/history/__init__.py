"""What outlasts a finding, a run and a boot. It does no I/O; start at `fault_history.py`."""
