"""The HTTP server, and the guard that decides who may use it."""
