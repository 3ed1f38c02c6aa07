"""Benchmarks beside each job's fastest peers. Run them with ``python -m bench``."""
