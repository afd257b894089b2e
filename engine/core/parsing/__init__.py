"""Parsers for what users type or save: numbers and names, and text, JSON and YAML files."""
