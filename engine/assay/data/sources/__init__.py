"""Folders, tables, tensors and Datasets, each as samples in a fixed order."""
