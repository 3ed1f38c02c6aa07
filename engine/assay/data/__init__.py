"""Data sources, label files and loaders."""
