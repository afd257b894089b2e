"""Work that runs in the background: tasks, the host of the loaded model, and ending on a signal."""
