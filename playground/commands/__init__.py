"""The commands, one module each, with `add_arguments` and `run`. Only `serve` imports Gradio.

A command's module docstring is its description in --help."""
