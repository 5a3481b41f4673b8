"""A node as the tree of files that amdgpu and KFD expose. For the demo, tests and benchmarks."""
