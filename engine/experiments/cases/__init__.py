"""The cases of a sweep, from a file: `files` makes a table of it, and `layouts` finds the chat in each row."""
