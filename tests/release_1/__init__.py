"""What release 1 did, through its public surface alone. A later release may add to it, and may change none of it."""
