"""The board and the strip, on which the Config tab shows many samples, so that a value can be chosen by eye."""
