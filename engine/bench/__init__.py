"""Predictions for the Config tab's bench: how other settings would change a reply, from its cached logits."""
