"""Reads the driver and libamd_smi. Runs in the worker process: blocking, and no asyncio."""
