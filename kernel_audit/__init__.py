"""Checks the kernel log's patterns against the source of amdgpu and amdkfd."""
