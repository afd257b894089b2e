"""Chat messages and their parts: text, documents, pictures, thoughts and tool calls."""
