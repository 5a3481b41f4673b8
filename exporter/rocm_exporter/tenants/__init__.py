"""Who a process or an allocation belongs to: cgroups, Docker, the kubelet and Slurm."""
