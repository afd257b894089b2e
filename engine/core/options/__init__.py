"""Generation options: their declarations, the presets that set them, and GeneratorParams."""
