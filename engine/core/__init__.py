"""What every other package speaks in: errors, messages, requests, events, replies and options."""
