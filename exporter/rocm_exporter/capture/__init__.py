"""A node's files, saved without serials and names, and served again as if they were the node."""
