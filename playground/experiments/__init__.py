"""The Experiments tab, which runs test cases (prompts) under several variants of the settings and compares them."""
