"""Runs a command, and reports on its use of the GPUs.

    rocm-exporter run ─┬─ reaper ─── the command ─── its descendants
                       └─ recorder ─── the sampler's workers

The command starts before anything else is loaded, and nothing that the recorder does can reach it.
"""
