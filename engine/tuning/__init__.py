"""What-if, scores, sweeps, export and replay. None of it runs a model: what needs one asks the worker."""
