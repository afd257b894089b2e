"""Benchmarks of speed, memory and quality. Most give a ratio to a peer that is measured in the same run."""
