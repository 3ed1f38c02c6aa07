"""One module per job. Those that run a model share `evaluation`, and so the one loop."""
