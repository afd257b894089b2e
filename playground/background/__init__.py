"""Background tasks, the `Host` class that loads and holds the model, and the handling of Ctrl+C and SIGTERM."""
