"""Shards: a few large files that hold many samples each. Nothing here loads torch."""
