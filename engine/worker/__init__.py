"""The process that holds the model, and the client that supervises it."""
