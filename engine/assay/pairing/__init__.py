"""Finished runs side by side, with no model: whether they can be paired, and how they differ."""
