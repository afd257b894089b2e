"""Requests to load or run a model, the events that they produce, and the reply built from those events."""
