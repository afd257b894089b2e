"""Pictures: loading them, and a file for each model family that cuts them into tiles."""
