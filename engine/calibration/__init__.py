"""Converts a checkpoint to int4 with rounding that is fitted to sample text, without torch."""
