"""Reports of use across the fleet, and what they lack. Start at `report.py`."""
