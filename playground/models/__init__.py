"""The Models tab, and the model picker and loading banner that are shown above every tab."""
