"""Reads the node's RDMA NICs, in a worker of their own."""
