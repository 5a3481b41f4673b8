"""Gets readings of the node whatever hangs or crashes, at the cost of only what is at fault."""
