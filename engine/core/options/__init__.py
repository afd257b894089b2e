"""Generation options such as temperature: their declarations, presets of values, and the GeneratorParams class."""
