"""Hooks for training frameworks."""
