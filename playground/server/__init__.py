"""The HTTP server, and the middleware that decides who may use it."""
