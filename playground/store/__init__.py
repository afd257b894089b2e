"""What the app saves on disk: chats, experiments, uploads, and the state of each browser tab."""
