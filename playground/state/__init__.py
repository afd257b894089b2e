"""What the server keeps for its browser tabs, and what a user can do to it. None of it knows Gradio."""
