"""Takes settings and replies out of the playground: exports for onnxruntime-genai, and replay files."""
