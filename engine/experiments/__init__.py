"""Experiments, which compare variants (sets of generation settings) by running each on the same prompts and seeds."""
