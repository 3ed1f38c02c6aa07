"""Classifiers, with one label or several for each image."""
