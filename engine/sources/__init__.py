"""From what the user names, a folder or a Hub id, to one description of a model on disk."""
