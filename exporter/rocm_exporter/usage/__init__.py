"""Who used and who held each GPU, as totals and by the hour. It does no I/O."""
