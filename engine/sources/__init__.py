"""Finds a model by folder or Hub id, downloads it if necessary, and describes its files."""
