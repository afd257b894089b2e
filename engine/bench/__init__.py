"""Predicts how other generation settings would change a reply, from its cached logits. The Config tab shows this."""
