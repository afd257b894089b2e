"""The process that holds a model, and the supervisor that replaces it when it fails."""
