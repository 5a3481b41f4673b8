"""What the service makes of the nodes' faults: its reports, and what it tells the nodes."""
