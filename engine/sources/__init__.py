"""Finds a model from a folder or a Hub id, downloads it if need be, and describes its files."""
