"""Chooses tokens from logits: penalties, cutoffs, the random draw, beam search, grammars and draft tokens."""
