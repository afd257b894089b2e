"""The Gradio page: a file for each tab or panel, which wires the state to the views."""
