"""The state and services that all browser tabs and API clients share."""
