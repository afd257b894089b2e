"""The types that all other packages share: errors, messages, requests, events, replies and options."""
