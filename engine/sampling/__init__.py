"""From logits to a token: the stages, the draw, beams and grammars."""
