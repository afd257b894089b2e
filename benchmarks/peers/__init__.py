"""The peers: other programs that we are measured against. The `with_` scripts run in the oracle environment."""
