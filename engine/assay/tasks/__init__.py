"""Tasks: how a kind of model's outputs become records, and its records become metrics."""
