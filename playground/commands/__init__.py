"""A file for each command. Each has `add_arguments` and `run`, and only `serve` ever imports Gradio."""
