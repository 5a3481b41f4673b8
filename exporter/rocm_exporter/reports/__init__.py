"""A question about use, each node's answer to it, and the report that they add up to."""
