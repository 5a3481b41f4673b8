"""The side of the plugin that faces the Backend.AI agent.

It lies under this name so that an allow list that names `ai.backend.accelerator.rocm` loads it.
The folders above must have no files of ours: they belong to other distributions.
"""
