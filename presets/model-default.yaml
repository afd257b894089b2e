description: The model's own search settings, unchanged.
