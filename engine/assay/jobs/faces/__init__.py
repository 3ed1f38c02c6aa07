"""Face-swap scoring, and the building of its test sets."""
