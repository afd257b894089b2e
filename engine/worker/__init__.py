"""The worker process that runs a model, and the supervisor that replaces the worker when it fails."""
