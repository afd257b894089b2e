"""Experiments, which run every variant on every case with every seed. Searches and fidelity reports are such runs."""
