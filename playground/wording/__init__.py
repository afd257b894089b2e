"""Sentences that the page and the command line both use."""
