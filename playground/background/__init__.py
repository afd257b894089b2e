"""Background tasks, the host that owns the loaded model, and the handling of Ctrl+C and SIGTERM."""
