"""One module per job. Those that run a model share `trial`, and so the one loop."""
